"""Fixed warps that change how an image fills its frame. They use only operations that every export format has."""

import numpy as np
import tensorflow as tf

_SPREAD = 0.21  # the ink's standard deviation afterwards, as a share of a side
_FLAT = 0.05  # how much a drawing's background may vary, as a share of its mean ink


def align(images: tf.Tensor) -> tf.Tensor:
    """Centres each drawing [N, S, S, C], takes out its slant and gives it one size, by the moments of its ink.

    An image without a plain background, such as a photograph, stays as it is.
    """
    images, size = tf.cast(images, tf.float32), images.shape[1]
    background, variation = _backgrounds(images)
    ink = tf.reduce_mean(tf.abs(images - background), -1)
    is_drawing = variation < _FLAT * tf.reduce_mean(ink, [1, 2], keepdims=True)
    ink = (ink + 1e-6) / tf.reduce_sum(ink + 1e-6, [1, 2], keepdims=True)

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(ink * values, [1, 2], keepdims=True)

    rows, columns = _centred(size)[:, None], _centred(size)
    top, left = mean(rows), mean(columns)
    height, width = mean((rows - top) ** 2) + 0.1, mean((columns - left) ** 2) + 0.1
    slant = mean((rows - top) * (columns - left)) / (height + 0.02 * width)
    width = mean((columns - left - slant * (rows - top)) ** 2) + 0.1
    # Each side's scale gives way a little to the other's, or a thin stroke would fill the frame.
    down, across = (tf.sqrt(0.75 * a + 0.25 * b) / (_SPREAD * size) for a, b in ((height, width), (width, height)))
    moved = _sampled(images - background, top + down * rows, left + slant * down * rows + across * columns)
    return tf.where(is_drawing[..., None], moved + background, images)


def magnify(images: tf.Tensor, factor: float) -> tf.Tensor:
    """The centre of each image [N, S, S, C], at the same size."""
    places = _centred(images.shape[1])
    weights = np.maximum(0, 1 - np.abs(places[:, None] / factor - places))
    return separably(tf.cast(images, tf.float32), weights)


def separably(images: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
    """Applies the matrix `weights` [S, S] along both sides of images [..., S, S, C]."""
    size, channels = images.shape[-2:]
    matrix, x = tf.constant(weights.T, images.dtype), images
    for shape, order in (([-1, size, size, channels], [0, 3, 1, 2]), ([-1, channels, size, size], [0, 1, 3, 2])):
        x = tf.reshape(tf.transpose(tf.reshape(x, shape), order), [-1, size]) @ matrix
    return tf.reshape(tf.transpose(tf.reshape(x, [-1, channels, size, size]), [0, 3, 2, 1]), tf.shape(images))


def _centred(size: int) -> np.ndarray:
    return np.arange(size, dtype=np.float32) - (size - 1) / 2


def _backgrounds(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The middle [N, 1, 1, C] and the width [N, 1, 1] of the narrowest range that holds a quarter of the pixels.

    The border would mislead: a closely cropped drawing has much of its ink there.
    """
    sample = images[:, ::2, ::2]
    count = sample.shape[1] ** 2
    falling = tf.math.top_k(tf.transpose(tf.reshape(sample, [-1, count, images.shape[-1]]), [0, 2, 1]), count).values
    highs, lows = falling[..., : -(count // 4)], falling[..., count // 4 :]
    width = tf.reduce_min(highs - lows, -1, keepdims=True)
    # Of equally narrow ranges, the one nearest the median: bold ink may be as flat as its paper.
    costs = highs - lows + np.abs(_centred(highs.shape[-1])) / count / 10
    middle = tf.reduce_max(tf.where(costs <= tf.reduce_min(costs, -1, keepdims=True), (highs + lows) / 2, -1.0), -1)
    return middle[:, None, None], tf.reduce_mean(width, 1, keepdims=True)


def _sampled(images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Bilinear samples at places [N, S, S], measured from the centre. Outside the image is zero."""
    _, size, _, channels = images.shape
    padded = size + 3
    pixels = tf.reshape(tf.pad(images, [[0, 0], [1, 2], [1, 2], [0, 0]]), [-1, channels])
    rows, columns = (tf.clip_by_value(places + (size + 1) / 2, 0, size + 1) for places in (rows, columns))
    top, left = tf.floor(rows), tf.floor(columns)
    corner = tf.cast(top * padded + left, tf.int32) + tf.range(tf.shape(images)[0])[:, None, None] * padded**2
    a, b, c, d = (tf.gather(pixels, corner + offset) for offset in (0, 1, padded, padded + 1))
    down, across = (rows - top)[..., None], (columns - left)[..., None]
    return (1 - down) * (a + across * (b - a)) + down * (c + across * (d - c))
