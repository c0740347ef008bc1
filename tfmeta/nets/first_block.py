"""Conv4's first block, without ever storing or normalizing its full-size activation.

With so few input channels, that activation's memory traffic would cost more than the arithmetic. A
convolution is linear, so its moments follow from the covariance of the input, and fold into the kernel.
"""

import tensorflow as tf

from tfmeta.nets.norm import Moments
from tfmeta.nets.pooling import largest

_CORNERS = [(i, j) for i in (0, 1) for j in (0, 1)]
_CHUNK_VALUES, _MOST_CHUNKS = 2**18, 32  # the backward pass works in pieces that stay in cache


def windows_of(images: tf.Tensor) -> tf.Tensor:
    """The pixels that a padded 3x3 kernel sees from each 2x2 cell: [N, H, W, C] -> [N H W / 4, 4, 4, C]."""
    _, height, width, channels = images.shape
    padded = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
    cells = tf.reshape(padded, [-1, height // 2 + 1, 2, width // 2 + 1, 2 * channels])
    cells = tf.transpose(cells, [0, 1, 3, 2, 4])
    cells = tf.concat([cells[:, :, :-1], cells[:, :, 1:]], 4)
    return tf.reshape(tf.concat([cells[:, :-1], cells[:, 1:]], 3), [-1, 4, 4, channels])


def _placed(kernel: tf.Tensor) -> list[tf.Tensor]:
    """The kernel at its four places in a window, each [16 C, filters]."""
    padded = [tf.pad(kernel, [[i, 1 - i], [j, 1 - j], [0, 0], [0, 0]]) for i, j in _CORNERS]
    return [tf.reshape(one, [-1, kernel.shape[-1]]) for one in padded]


def _flat(windows: tf.Tensor) -> tf.Tensor:
    return tf.reshape(windows, [-1, 16 * windows.shape[-1]])


def moments_from(windows: tf.Tensor, kernel: tf.Tensor) -> Moments:
    """The moments of the convolution's output."""
    centre = tf.reduce_mean(_flat(windows), 0, keepdims=True)
    centred = _flat(windows) - centre
    covariance = tf.matmul(centred, centred, transpose_a=True) / tf.cast(tf.shape(windows)[0], windows.dtype)
    placed = tf.concat(_placed(kernel), 1)
    means = tf.reshape(centre @ placed, [4, -1])
    variances = tf.reshape(tf.reduce_sum(placed * (covariance @ placed), 0), [4, -1])
    mean = tf.reduce_mean(means, 0)
    return Moments(mean, tf.reduce_mean(variances + tf.square(means - mean), 0))


def convolve_and_pool(windows: tf.Tensor, kernel: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """relu(pool(convolve(images, kernel)) + shift), a row for each window."""
    return tf.nn.relu(largest(*(_flat(windows) @ one for one in _placed(kernel))) + shift)


# As a function of its own: TensorFlow never frees a graph that defines a custom gradient.
@tf.function(autograph=False)
def fused_convolve_and_pool(windows: tf.Tensor, kernel: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """The same, several times as fast on a large batch. For float32, and first derivatives of the weights only."""

    @tf.custom_gradient
    def run(kernel: tf.Tensor, shift: tf.Tensor) -> tuple:
        y = _forward(windows, kernel, shift)
        return y, lambda dy: _backward(windows, y, dy)

    return run(kernel, shift)


@tf.function(jit_compile=True, autograph=False)
def _forward(windows: tf.Tensor, kernel: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """The two lowest bits of each result tag the corner that won, so the backward pass need not find it again."""
    best = tf.zeros((), tf.int32)
    taps = [(a, b, c) for a in range(3) for b in range(3) for c in range(kernel.shape[2])]
    for tag, (i, j) in enumerate(_CORNERS):
        y = sum((windows[:, i + a, j + b, c, None] * kernel[a, b, c] for a, b, c in taps), shift)
        # Positive floats are ordered as their bits are, and negative ones lose to zero: pooling and ReLU at once.
        best = tf.maximum(best, tf.bitwise.bitwise_or(tf.bitwise.bitwise_and(tf.bitcast(y, tf.int32), ~3), tag))
    return tf.bitcast(best, tf.float32)


def _backward(windows: tf.Tensor, y: tf.Tensor, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    rows, filters = y.shape
    size = max(_CHUNK_VALUES // filters, rows // _MOST_CHUNKS)
    placed, shift = [], []
    for chunk in (slice(start, start + size) for start in range(0, rows, size)):
        by_corner, total = _unpool(y[chunk], dy[chunk])
        placed.append(tf.matmul(_flat(windows)[chunk], tf.reshape(by_corner, [-1, 4 * filters]), transpose_a=True))
        shift.append(total)
    by_place = tf.reshape(tf.add_n(placed), [4, 4, -1, 4, filters])
    return tf.add_n([by_place[i : i + 3, j : j + 3, :, tag] for tag, (i, j) in enumerate(_CORNERS)]), tf.add_n(shift)


@tf.function(jit_compile=True, autograph=False)
def _unpool(y: tf.Tensor, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The gradient at each corner before pooling, [rows, 4, filters], and its sum."""
    dy = tf.where(y > 0, dy, 0.0)
    won = tf.bitwise.bitwise_and(tf.bitcast(y, tf.int32), 3)[:, None] == tf.range(4)[:, None]
    return tf.where(won, dy[:, None], 0.0), tf.reduce_sum(dy, 0)


fused_windows_of = tf.function(windows_of, jit_compile=True, autograph=False)
