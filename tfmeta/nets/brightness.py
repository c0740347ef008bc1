"""From pixels to a network's input."""

import numpy as np
import tensorflow as tf

from tfmeta.nets.framing import separably
from tfmeta.nets.norm import unit_scale
from tfmeta.settings import Settings

_NEIGHBOURHOOD = 1 / 14  # a Gaussian's sigma, as a share of a side
_LEAST_VARIANCE = 0.05  # of the whole image's, so that the noise of flat parts stays small


def scale_pixels(images: tf.Tensor, dtype: tf.DType, settings: Settings) -> tf.Tensor:
    """Images [..., S, S, C] from 0 to 255."""
    x = tf.cast(images, dtype) / 255
    if settings.standardize or settings.local_contrast:
        x = unit_scale(x - tf.reduce_mean(x, [-3, -2, -1], keepdims=True))
    return _local_contrast(x) if settings.local_contrast else x


def _local_contrast(x: tf.Tensor) -> tf.Tensor:
    """Standardizes each pixel by its neighbourhood."""
    places = np.arange(x.shape[-2]) / (x.shape[-2] * _NEIGHBOURHOOD)
    blur = np.exp(-((places[:, None] - places) ** 2) / 2)
    blur = np.where(blur > 1e-6, blur, 0) / blur.sum(1, keepdims=True)  # subnormal numbers are slow
    x -= separably(x, blur)
    return x * tf.math.rsqrt(separably(tf.square(x), blur) + _LEAST_VARIANCE)
