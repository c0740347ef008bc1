"""A padded 3x3 convolution for one task's few images, with derivatives of every order.

On a CPU, XLA computes a kernel's gradient as a convolution with an image-sized window, which is five times
slower than this matrix product. The convolution and its two gradients are each other's derivatives.
"""

import tensorflow as tf


@tf.custom_gradient
def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple:
    """[N, H, W, C] with [3, 3, C, D] -> [N, H, W, D]."""
    return tf.nn.conv2d(x, kernel, 1, "SAME"), lambda dy: (_input_gradient(dy, kernel), _kernel_gradient(x, dy))


def _input_gradient(dy: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return convolve(dy, tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2]))


@tf.custom_gradient
def _kernel_gradient(x: tf.Tensor, dy: tf.Tensor) -> tuple:
    _, height, width, channels = x.shape
    padded = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    patches = tf.concat([padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)], 3)
    product = tf.matmul(tf.reshape(patches, [-1, 9 * channels]), tf.reshape(dy, [-1, dy.shape[-1]]), transpose_a=True)
    return tf.reshape(product, [3, 3, channels, -1]), lambda dk: (_input_gradient(dy, dk), convolve(x, dk))
