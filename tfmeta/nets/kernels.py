"""Fast and exact forms of a conv block's parts. Each is tested against the stock layer."""

import tensorflow as tf

from tfmeta.nets.norm import Moments


def largest(candidates: list[tf.Tensor]) -> tf.Tensor:
    """The elementwise maximum, by selection. The first of equal candidates gets the gradient."""
    if len(candidates) == 1:
        return candidates[0]
    a, b = largest(candidates[: len(candidates) // 2]), largest(candidates[len(candidates) // 2 :])
    return tf.where(a >= b, a, b)


def pool_by_selection(x: tf.Tensor) -> tf.Tensor:
    """2x2 max pooling. Under XLA, the second derivative of `max_pool2d` is only approximate."""
    _, height, width, channels = x.shape
    rows, columns = height // 2, width // 2
    x = tf.reshape(x[:, : 2 * rows, : 2 * columns], [-1, rows, 2, columns, 2, channels])
    return largest(tf.unstack(largest(tf.unstack(x, axis=2)), axis=3))


def windows_of(images: tf.Tensor) -> tf.Tensor:
    """The 4x4 pixels that a padded 3x3 kernel sees from each 2x2 cell: [N, H, W, C] -> [N H W / 4, 16 C]."""
    _, height, width, channels = images.shape
    cells = tf.nn.space_to_depth(tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]]), 2)
    corners = [cells[:, i : i + height // 2, j : j + width // 2] for i in (0, 1) for j in (0, 1)]
    return tf.reshape(tf.concat(corners, -1), [-1, 16 * channels])


def place_in_window(kernel: tf.Tensor) -> tf.Tensor:
    """A 3x3 kernel at its four places in a window, in the pixel order of `windows_of`: [16 C, 4, filters]."""
    _, _, channels, filters = kernel.shape
    placed = tf.stack([tf.pad(kernel, [[i, 1 - i], [j, 1 - j], [0, 0], [0, 0]]) for i in (0, 1) for j in (0, 1)], 3)
    placed = tf.transpose(tf.reshape(placed, [2, 2, 2, 2, -1]), [0, 2, 1, 3, 4])
    return tf.reshape(placed, [16 * channels, 4, filters])


def window_moments(windows: tf.Tensor, placed: tf.Tensor) -> Moments:
    """The moments of a convolution's output, from the small covariance of its input alone."""
    centre = tf.reduce_mean(windows, 0, keepdims=True)
    centred = windows - centre
    covariance = tf.matmul(centred, centred, transpose_a=True) / tf.cast(tf.shape(windows)[0], windows.dtype)
    flat = tf.reshape(placed, [placed.shape[0], -1])
    means = tf.reshape(centre @ flat, placed.shape[1:])
    variances = tf.reshape(tf.reduce_sum(flat * (covariance @ flat), 0), placed.shape[1:])
    mean = tf.reduce_mean(means, 0)
    return Moments(mean, tf.reduce_mean(variances + tf.square(means - mean), 0))
