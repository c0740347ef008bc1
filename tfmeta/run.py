"""Train one model, then test it.

    python -m tfmeta.run --model=protonet --train=omniglot,traffic

The same command again resumes an unfinished run, or prints a finished run's table.
Defaults are in brackets. --flagfile=FILE reads flags from a file; a later flag overrides an earlier one.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfmeta import cli, process

cli.define_settings()
cli.define_data_dir()
_RUN_DIR = flags.DEFINE_string("run_dir", None, "The run's folder. Default: under runs/, named after the settings.")


def main(_: Sequence[str]) -> None:
    process.tune()
    from tfmeta.engine.jobs import complete_run
    from tfmeta.engine.plan import plan_run
    from tfmeta.reporting.terminal import describe
    from tfmeta.run_folder import RunFolder, default_name

    plan = plan_run(cli.given(), cli.data_dir())
    folder = RunFolder(Path(_RUN_DIR.value or f"runs/{default_name(plan.config)}").expanduser())
    complete_run(plan, folder)
    print(describe(folder.read_tables()))
    print(f"\nRun folder: {folder.path}")


if __name__ == "__main__":
    cli.launch(main)
