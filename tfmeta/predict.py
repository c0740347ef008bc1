"""Label your images from a few examples of each class.

    python -m tfmeta.predict --support=examples --images=photos --out=labels.csv

--support has a folder of images for each class. A model of adaptive risk minimization needs none: it knows its
classes, and adapts to --images as it goes.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfmeta import cli, process
from tfmeta.errors import InputError

cli.define_model()
_SUPPORT = flags.DEFINE_string("support", None, "A folder with a folder of examples for each class.")
_IMAGES = flags.DEFINE_string("images", None, "The images to label: a folder, an archive or one file.")
_OUT = flags.DEFINE_string("out", None, "The CSV file to write: path, label, probability. Default: print a table.")
_THRESHOLD = flags.DEFINE_float("threshold", 0, "Below this probability the label is empty: none of these.", 0, 1)
_SHEET = flags.DEFINE_string("sheet", None, "An .html file to write, with each label's surest and least sure images.")
_log = logging.getLogger("tfmeta")


def main(_: Sequence[str]) -> None:
    if not _IMAGES.value:
        raise InputError("Give --images, the folder of images to label.")
    out, sheet = _output(_OUT, ".csv"), _output(_SHEET, ".html")
    for folder in filter(None, (_IMAGES.value, _SUPPORT.value)):
        if not Path(folder).expanduser().exists():
            raise InputError(f"{folder} does not exist.")
    process.tune()
    process.load_tensorflow()
    from tfmeta.api.classifier import load
    from tfmeta.api.contact_sheet import write_sheet
    from tfmeta.reporting.terminal import describe_labels
    from tfmeta.run_folder import write_csv

    unreadable = 0

    def report(error: InputError) -> None:
        nonlocal unreadable
        _log.error("%s", error)
        unreadable += 1

    classifier = load(flags.FLAGS.run_dir, flags.FLAGS.backbone)
    if _SUPPORT.value:
        classifier.adapt(_SUPPORT.value, on_error=report)
    if classifier.by_group:
        labels = classifier.stream(_IMAGES.value, _THRESHOLD.value, report, shuffle=True)
    else:
        _log.info("%s", classifier.leave_one_out or "With more examples of each class, accuracy could be estimated.")
        labels = classifier.predict(_IMAGES.value, _THRESHOLD.value, report)
    if out:
        write_csv(out, labels)
    print(describe_labels(labels, counts_only=bool(out)))
    if sheet:
        write_sheet(sheet, labels, _IMAGES.value)
    if unreadable:
        raise InputError(f"{unreadable:,} of the images could not be read. The others are labelled.")


def _output(flag: flags.FlagHolder, suffix: str) -> Path | None:
    """The suffix keeps a slip from replacing an image or a model."""
    path = Path(flag.value).expanduser() if flag.value else None
    if path and (path.suffix.lower() != suffix or path.is_dir()):
        raise InputError(f"--{flag.name}={path} must name a {suffix} file.")
    return path


if __name__ == "__main__":
    cli.launch(main)
