"""A classifier as a SavedModel, LiteRT or ONNX file."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfmeta.api.resizing import resize_in_graph
from tfmeta.atomic import replacing
from tfmeta.data.images import Shape
from tfmeta.errors import InputError, MissingExtraError

_IMAGE = tf.TensorSpec([None, None, 3], tf.uint8, "image")


def export(probabilities: Callable[[tf.Tensor], tf.Tensor], shape: Shape, class_names: Sequence, path: Path) -> None:
    """`probabilities` takes a batch of resized images. The file takes one image of any size."""
    if path.suffix not in _WRITERS:
        raise InputError(f"Cannot export to {path.name}. End it in .onnx or .tflite, or in nothing for a SavedModel.")
    if path.exists() and (not path.suffix or path.is_dir()):
        raise InputError(f"{path} exists. Remove it, or choose another name.")

    @tf.function(input_signature=[_IMAGE], autograph=False)
    def classify(image: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = resize_in_graph(keras.ops, image, shape)
        pixels = tf.reshape(pixels, [1, shape.size, shape.size, 3 if shape.color else 1])
        return {"probabilities": probabilities(pixels)[0], "class_names": tf.constant([str(n) for n in class_names])}

    _WRITERS[path.suffix](classify, path)


def _save(classify: Any, folder: Path | str) -> None:
    module = tf.Module()
    module.classify, module.captured = classify, list(classify.get_concrete_function().variables)
    tf.saved_model.save(module, str(folder), classify, tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def _saved_model(classify: Any, path: Path) -> None:
    with replacing(path) as partial:
        _save(classify, partial)


def _litert(classify: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, replacing(path) as partial:
        _save(classify, scratch)
        with contextlib.redirect_stdout(io.StringIO()):
            partial.write_bytes(tf.lite.TFLiteConverter.from_saved_model(scratch).convert())


def _onnx(classify: Any, path: Path) -> None:
    try:
        import onnx
        import tf2onnx
    except ImportError as error:
        raise MissingExtraError("Exporting to ONNX", "onnx") from error
    with replacing(path) as partial:
        tf2onnx.convert.from_function(
            classify, [_IMAGE], opset=18, output_path=str(partial), custom_op_handlers={"Erfc": (_erfc, [])}
        )
        try:  # the converter only logs an operation that it lacks
            onnx.checker.check_model(partial)
        except onnx.checker.ValidationError as error:
            raise InputError(f"ONNX cannot express this backbone. Export a SavedModel. {error}") from error


def _erfc(graph: Any, node: Any, name: str, _: object) -> None:
    """A transformer's GELU needs it, and ONNX has only erf."""
    one, erf = graph.make_const(f"{name}/one", np.ones((), np.float32)), graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


_WRITERS = {"": _saved_model, ".tflite": _litert, ".onnx": _onnx}
