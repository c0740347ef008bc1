"""Train one model, then test it.

    python -m tfmeta.run --model=protonet --train=omniglot,traffic

The same command again resumes an unfinished run, or prints a finished run's table.
Defaults are in brackets. --flagfile=FILE reads flags from a file; a later flag overrides an earlier one.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tfmeta import cli, process
from tfmeta.methods import settings_for

if TYPE_CHECKING:
    from tfmeta.engine.cluster import Cluster

cli.define_settings()
cli.define_data_dir()
_RUN_DIR = flags.DEFINE_string("run_dir", None, "The run's folder. Default: under runs/, named after the settings.")


def main(_: Sequence[str]) -> None:
    process.tune()
    from tfmeta.engine.jobs import complete_run, take_part
    from tfmeta.engine.plan import plan_run
    from tfmeta.reporting.terminal import describe
    from tfmeta.run_folder import RunFolder, default_name

    cluster = _join_cluster() if os.environ.get("TF_CONFIG") else None
    plan = plan_run(cli.given(), cli.data_dir())
    folder = RunFolder(Path(_RUN_DIR.value or f"runs/{default_name(plan.config)}").expanduser())
    if cluster:
        take_part(plan, folder, cluster)
    else:
        complete_run(plan, folder)
    if not cluster or cluster.is_chief:
        print(describe(folder.read_tables()))
        print(f"\nRun folder: {folder.path}")


def _join_cluster() -> "Cluster":
    settings_for(**cli.given())  # a mistyped flag should not wait for the other workers
    process.load_tensorflow()
    from tfmeta.engine.cluster import Cluster

    return Cluster.join()


if __name__ == "__main__":
    cli.launch(main)
