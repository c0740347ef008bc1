"""Train and test a run for each combination of some flags' values, then compare them.

    python -m tfmeta.sweep --train=omniglot --split=val --grid=learning_rate=0.003,0.01 --grid=seed=0,1

It takes every flag of tfmeta.run but --run_dir. The same command again finishes what is unfinished.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfmeta import cli

_GRID = flags.DEFINE_multi_string("grid", None, 'A flag and its values, as seed=0,1 or train=a,"a,b". Repeat it.')
_OUT = flags.DEFINE_string("out", ".", "Holds runs/, and the comparison in results/ and plots/.")
cli.define_pool()
cli.define_data_dir()
cli.define_settings()


def main(_: Sequence[str]) -> None:
    from tfmeta.errors import InputError
    from tfmeta.experiments import catalog, grid, pools
    from tfmeta.reporting.comparison import compare
    from tfmeta.reporting.plot import use_style

    if not _GRID.value:
        raise InputError("Give at least one --grid, such as --grid=learning_rate=0.003,0.01.")
    points = {name: cli.given() | point for name, point in grid.points_of(_GRID.value).items()}
    out = Path(_OUT.value).expanduser()
    runs, failures = grid.run_grid(points, out / "runs", cli.data_dir(), flags.FLAGS.workers, flags.FLAGS.ray)
    if runs:
        use_style()
        table, plot = compare(runs)
        print(table.text(), table.note, sep="\n\n")
        print(*catalog.save(table, "sweep", out), *catalog.save(plot, "sweep", out), sep="\n")
    pools.raise_failures(failures, len(points))


if __name__ == "__main__":
    cli.launch(main)
