"""The backbones that Keras builds for us: ResNet-50, KerasHub's presets, and the user's own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np

from tfmeta.errors import InputError, MissingExtraError
from tfmeta.settings import Settings

_IMAGENET_MEAN, _IMAGENET_SD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)


class Network(NamedTuple):
    """The model takes `pixels * scale + offset`, for pixels from 0 to 1."""

    model: keras.Model
    scale: np.ndarray | float = 1 / _IMAGENET_SD
    offset: np.ndarray | float = -_IMAGENET_MEAN / _IMAGENET_SD


def network_for(settings: Settings, own: keras.Model | None) -> Network:
    if settings.backbone == "own":
        return Network(_checked(own, settings), 1.0, 0.0)
    if settings.backbone == "resnet50":
        keras.utils.set_random_seed(settings.seed)  # its initializers take no seed
        return Network(keras.applications.ResNet50(include_top=False, weights=None, input_shape=(None, None, 3)))
    return _preset(settings.backbone, settings.image_size)


def replace_layers(
    model: keras.Model, replace: Callable[[keras.Layer], keras.Layer], shape: Sequence[int]
) -> keras.Model:
    """A model for images of this shape. It shares the layers that `replace` returns unchanged."""
    inputs = keras.tree.map_structure(lambda old: keras.Input(shape, name=old.name), model.input)
    return keras.models.clone_model(model, inputs, replace, recursive=True)


def widened(model: keras.Model, shape: Sequence[int]) -> keras.Model:
    """For images with more channels. The first convolution's filters are repeated over the new ones."""
    first = next(layer for layer in model.layers if layer.weights)
    if type(first) is not keras.layers.Conv2D:
        raise InputError(f"arm_cml adds channels to a first Conv2D, but the backbone starts with {first.name}.")
    wide = keras.layers.Conv2D.from_config(first.get_config())
    wide.build((None, *shape))
    kernel, *bias = first.get_weights()
    wide.set_weights([kernel.take(range(shape[-1]), 2, mode="wrap"), *bias])
    return replace_layers(model, lambda layer: wide if layer is first else layer, shape)


def _checked(model: keras.Model | None, settings: Settings) -> keras.Model:
    if model is None:
        raise InputError("This model has your own backbone. Open it in Python: tfmeta.load(path, backbone=...).")
    if not isinstance(model, keras.Model):
        raise InputError(f"A backbone must be a Keras 3 model, not {type(model).__module__}.{type(model).__name__}.")
    shape = (settings.image_size, settings.image_size, settings.channels)
    if not isinstance(model, keras.Function):  # as a layer of a functional model, it is built and has a shape
        inputs = keras.Input(shape)
        return keras.Model(inputs, _through(model, inputs))
    return model


def _through(model: keras.Model, x: keras.KerasTensor) -> keras.KerasTensor:
    for layer in model.layers if isinstance(model, keras.Sequential) else [model]:
        x = layer(x)
    return x


def _preset(name: str, size: int) -> Network:
    try:
        import keras_hub
    except ImportError as error:
        raise MissingExtraError(f"--backbone={name}", "pretrained") from error
    try:
        model = keras_hub.models.Backbone.from_preset(name, image_shape=(size, size, 3))
        converter = keras_hub.layers.ImageConverter.from_preset(name)
    except Exception as error:  # each hub's client fails in its own way
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load --backbone={name} for images of {size} pixels: {cause}") from error
    if converter is None or converter.scale is None:
        return Network(model)
    return Network(model, 255 * np.array(converter.scale, np.float32), np.array(converter.offset or 0, np.float32))
