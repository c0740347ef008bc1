"""Run named experiments, then make their tables and plots. Without a name, list them.

    python -m tfmeta.reproduce cross_domain
    python -m tfmeta.reproduce all --workers=2

Runs that have a record in results/records are skipped, and broken ones are resumed.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfmeta import cli

cli.define_data_dir()
_OUT = flags.DEFINE_string("out", None, "Holds results/, plots/ and runs/. Default: here, or runs/quick with --quick.")
_QUICK = flags.DEFINE_boolean("quick", False, "Only check that all of it works: a few steps of a few rows, on glyphs.")
cli.define_pool()


def main(names: Sequence[str]) -> None:
    from tabulate import tabulate

    from tfmeta.data.catalog import BY_GROUP, load_all
    from tfmeta.data.images import Shape
    from tfmeta.experiments import catalog, pools, runner
    from tfmeta.reporting.plot import use_style

    experiments = catalog.select(names or ["all"])
    if not names:
        rows = []
        for name, experiment in [*experiments.items(), ("all", None)]:
            jobs = runner.jobs_of([experiment] if experiment else experiments.values())
            summary = experiment.summary if experiment else "Every one; they share runs"
            rows.append((name, summary, len(jobs), round(sum(job.minutes() for job in jobs))))
        print(tabulate(rows, ["experiment", "makes", "runs", "minutes on 2 cores"]))
        return

    out = Path(_OUT.value or ("runs/quick" if _QUICK.value else ".")).expanduser()
    jobs = runner.jobs_of(experiments.values(), _QUICK.value)
    failures = runner.run_all(jobs, out, cli.data_dir(), flags.FLAGS.workers, flags.FLAGS.ray)

    def load(shown: Sequence[str]) -> dict:
        return load_all(runner.QUICK_DATA if _QUICK.value else shown, cli.data_dir(), Shape(), shown[0] in BY_GROUP)

    use_style()
    print(*catalog.rebuild(experiments, out, None if failures else load), sep="\n")
    pools.raise_failures(failures, len(jobs))


if __name__ == "__main__":
    cli.launch(main, takes_arguments=True)
