"""Make tables and plots from stored records, without TensorFlow.

python -m tfmeta.report                  every table and curve, from results/records
python -m tfmeta.report cross_domain     only the named ones
python -m tfmeta.report runs/a runs/b    compare these run folders
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfmeta import cli
from tfmeta.errors import InputError

_OUT = flags.DEFINE_string("out", ".", "Holds results/ and plots/.")


def main(names: Sequence[str]) -> None:
    from tfmeta.experiments import catalog
    from tfmeta.reporting.comparison import compare
    from tfmeta.reporting.plot import use_style
    from tfmeta.run_folder import RunFolder

    use_style()
    out = Path(_OUT.value).expanduser()
    if any(Path(name).name != name or (Path(name).is_dir() and name not in catalog.EXPERIMENTS) for name in names):
        table, plot = compare([RunFolder(Path(name)) for name in dict.fromkeys(names)])
        print(table.text(), table.note, sep="\n\n")
        written = catalog.save(table, "comparison", out) + catalog.save(plot, "comparison", out)
    else:
        written = catalog.rebuild(catalog.select(names or ["all"]), out)
    if not written:
        raise InputError(f"Nothing to report from {catalog.records_in(out).root}. Use tfmeta.reproduce, or --out.")
    print(*written, sep="\n")


if __name__ == "__main__":
    cli.launch(main, takes_arguments=True)
