"""Small random warps of training images."""

import keras
import numpy as np
import tensorflow as tf

# The most: radians of rotation and of shear, the logarithm of each side's scale, and each shift as a share of a side.
_LIMITS = np.array([0.2, 0.2, np.log(1.17), np.log(1.17), 0.07, 0.07], np.float32)


def jitter(images: tf.Tensor, seed: tf.Tensor, tilts: bool = True) -> tf.Tensor:
    """[N, S, S, C] -> float32. The border is repeated into the gaps. Unless it `tilts`, lines keep their direction."""
    count, size = images.shape[:2]
    angle, shear, wide, high, right, down = tf.unstack(
        _LIMITS * tf.random.stateless_uniform([count, 6], seed, -1, 1), axis=1
    )
    if not tilts:
        angle, shear, high = 0 * angle, 0 * shear, wide
    cos, sin, slant, centre = tf.cos(angle), tf.sin(angle), tf.tan(shear), (size - 1) / 2
    a, b = cos * tf.exp(wide), (slant * cos - sin) * tf.exp(high)
    c, d = sin * tf.exp(wide), (slant * sin + cos) * tf.exp(high)
    rows = [a, b, centre * (1 - a - b) + size * right, c, d, centre * (1 - c - d) + size * down, 0 * a, 0 * a]
    return keras.ops.image.affine_transform(tf.cast(images, tf.float32), tf.stack(rows, 1), fill_mode="nearest")
