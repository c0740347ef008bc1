"""Write a classifier that runs without tfmeta, with its preprocessing and class names.

    python -m tfmeta.export --support=examples --out=classifier.onnx

The file takes one RGB image of any size as uint8 [height, width, 3], and gives probabilities and class_names.
"""

from collections.abc import Sequence

from absl import flags

from tfmeta import cli, process
from tfmeta.errors import InputError

cli.define_model()
_SUPPORT = flags.DEFINE_string("support", None, "A folder for each class, with examples. ARM: images to adapt to.")
_OUT = flags.DEFINE_string("out", None, "NAME.onnx, NAME.tflite for LiteRT, or a new folder for a SavedModel.")


def main(_: Sequence[str]) -> None:
    if not _OUT.value:
        raise InputError("Give --out: NAME.onnx, NAME.tflite, or a new folder for a SavedModel.")
    process.tune()
    process.load_tensorflow()
    from tfmeta.api.classifier import load

    classifier = load(flags.FLAGS.run_dir, flags.FLAGS.backbone)
    if _SUPPORT.value:
        classifier.adapt(_SUPPORT.value)
    classifier.export(_OUT.value)
    print(f"Wrote {_OUT.value}, for {len(classifier.class_names):,} classes.")


if __name__ == "__main__":
    cli.launch(main)
