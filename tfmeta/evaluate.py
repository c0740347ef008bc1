"""Test a trained model on any data set, clean or under a shift.

    python -m tfmeta.evaluate --run_dir=runs/NAME --test=mini_imagenet --shift=shear,scale

Without --run_dir it tests the bundled model. What is not given stays as it was in the run.
The run folder is not changed.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfmeta import cli, process
from tfmeta.errors import InputError
from tfmeta.settings import FLAGS

_STREAMS = 20
cli.define_model()
_OUT = flags.DEFINE_string("out", None, "A CSV file to write, laid out as metrics.csv. Other tables go beside it.")
cli.define_data_dir()
cli.define_setting("test", "Test sets: names, folder:PATH or tfds:NAME.")
cli.define_setting("split", "The classes to test on: test or val.")
cli.define_setting(
    "shift", "Also test at every level of these shifts: shear, scale, or corruptions such as fog. Default: none."
)
cli.define_setting("test_way", "Classes in an episode.")
cli.define_setting("test_shot", "Support images per class.")
cli.define_setting("query", "Query images per class.")
cli.define_setting("episodes", "Episodes per data set.")
cli.define_setting("seed", "Chooses the episodes.")
cli.define_setting("norm", "Whose batch-norm moments a task uses: running, support or transductive.")
cli.define_setting("zoom", "Add features of each image's centre, magnified up to this much.")
cli.define_setting("inner_steps", "Gradient steps on the support set.")
cli.define_setting("batch_size", "ARM: images in a test batch, and examples in a stream.")
cli.define_setting("streams", f"ARM: test batches per group to replay one example at a time. Default: {_STREAMS}.")
for _name in ("stream_prior", "stream_memory"):
    cli.define_setting(_name, FLAGS[_name].metadata["help"])


def main(_: Sequence[str]) -> None:
    process.tune()
    from tfmeta.engine.jobs import choose_model, evaluate_model
    from tfmeta.reporting.terminal import describe
    from tfmeta.run_folder import BUNDLED, RunFolder, write_csv

    own_files = RunFolder(Path(flags.FLAGS.run_dir or BUNDLED).expanduser()).files
    out = Path(_OUT.value).expanduser() if _OUT.value else None
    if out and (out.is_dir() or out.resolve() in [file.resolve() for file in own_files]):
        raise InputError(f"--out={out} is a folder, or one of the run's own files. Name a new CSV file.")
    given = {"shift": (), "streams": _STREAMS} | cli.given()
    if "query" in given:
        given["test_query"] = given["query"]
    tables = evaluate_model(*choose_model(flags.FLAGS.run_dir, flags.FLAGS.backbone), given, cli.data_dir())
    print(describe(tables))
    if out:
        for name, table in tables.items():
            write_csv(out if name == "metrics" else out.with_stem(f"{out.stem}_{name}"), table)


if __name__ == "__main__":
    cli.launch(main)
