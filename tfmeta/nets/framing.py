"""Fixed warps that change how an image fills its frame. They use only operations that every export format has."""

import numpy as np
import tensorflow as tf

_SPREAD = 0.21  # the ink's standard deviation afterwards, as a share of a side
_PLAIN_SHARE = 0.35  # of a drawing's pixels are background, at least


def align(images: tf.Tensor) -> tf.Tensor:
    """Centres each drawing [N, S, S, C], takes out its slant and gives it one size, by the moments of its ink.

    An image without a plain background, such as a photograph, stays as it is.
    """
    images, size = tf.cast(images, tf.float32), images.shape[1]
    background = _backgrounds(images)
    ink = tf.reduce_mean(tf.abs(images - background), -1) + 1e-6
    ink /= tf.reduce_sum(ink, [1, 2], keepdims=True)
    is_drawing = tf.reduce_mean(tf.cast(ink < 0.1 / size**2, tf.float32), [1, 2], keepdims=True) > _PLAIN_SHARE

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


def _backgrounds(images: tf.Tensor) -> tf.Tensor:
    """The median of each image's border, [N, 1, 1, C]."""
    border = tf.concat([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], 1)
    return tf.math.top_k(tf.transpose(border, [0, 2, 1]), border.shape[1] // 2).values[:, None, None, :, -1]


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
