"""Max pooling by selection. Under XLA, the second derivative of `max_pool2d` is only approximate."""

import tensorflow as tf


def largest(a: tf.Tensor, b: tf.Tensor, c: tf.Tensor, d: tf.Tensor) -> tf.Tensor:
    """The elementwise maximum. Of equal values, the first gets the gradient."""
    return _select(_winner(a, b, c, d), a, b, c, d)


def pool(x: tf.Tensor, fused: bool) -> tf.Tensor:
    """2x2 max pooling of [N, H, W, C]. The `fused` kernel is for first derivatives only."""
    return tf.nn.max_pool2d(x, 2, 2, "VALID") if fused else pool_by_selection(x)


def pool_by_selection(x: tf.Tensor) -> tf.Tensor:
    _, height, width, channels = x.shape
    rows, columns = height // 2, width // 2
    if height % 2 or width % 2:
        x = x[:, : 2 * rows, : 2 * columns]
    cells = tf.reshape(x, [-1, rows, 2, columns, 2, channels])
    return tf.squeeze(_pick(cells, _winners(tf.stop_gradient(cells))), [2, 4])


def _corners(cells: tf.Tensor) -> list[tf.Tensor]:
    return [cells[:, :, i : i + 1, :, j : j + 1] for i in (0, 1) for j in (0, 1)]


def _winner(a: tf.Tensor, b: tf.Tensor, c: tf.Tensor, d: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.maximum(a, b) >= tf.maximum(c, d), tf.where(a >= b, 0, 1), tf.where(c >= d, 2, 3))


def _select(winner: tf.Tensor, a: tf.Tensor, b: tf.Tensor, c: tf.Tensor, d: tf.Tensor) -> tf.Tensor:
    return tf.where(winner < 2, tf.where(winner == 0, a, b), tf.where(winner == 2, c, d))


# Picking and spreading are each other's gradient. Saying so is faster than what autodiff derives, at every order.
def _pick(cells: tf.Tensor, winner: tf.Tensor) -> tf.Tensor:
    return tf.custom_gradient(lambda x: (_picked(tf.stop_gradient(x), winner), lambda dy: _spread(dy, winner)))(cells)


def _spread(values: tf.Tensor, winner: tf.Tensor) -> tf.Tensor:
    return tf.custom_gradient(lambda x: (_placed(tf.stop_gradient(x), winner), lambda dy: _pick(dy, winner)))(values)


# Compiled, each of these is one pass over the map.
@tf.function(jit_compile=True, autograph=False)
def _winners(cells: tf.Tensor) -> tf.Tensor:
    return _winner(*_corners(cells))


@tf.function(jit_compile=True, autograph=False)
def _picked(cells: tf.Tensor, winner: tf.Tensor) -> tf.Tensor:
    return _select(winner, *_corners(cells))


@tf.function(jit_compile=True, autograph=False)
def _placed(values: tf.Tensor, winner: tf.Tensor) -> tf.Tensor:
    return tf.where(winner == tf.reshape(tf.range(4), [2, 1, 2, 1]), values, tf.zeros((), values.dtype))
