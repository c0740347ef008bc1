"""Conv4's block: a 3x3 convolution, batch norm, ReLU and 2x2 max pooling."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfmeta.nets import kernels, norm
from tfmeta.nets.conv_kernel import PointKernel, VariationalKernel
from tfmeta.nets.norm import Moments


class BlockWeights(NamedTuple):
    kernel: tf.Tensor
    gamma: tf.Tensor
    beta: tf.Tensor


class ConvBlock(keras.layers.Layer):
    """Pools before the shift and the ReLU, with which pooling commutes, so that they touch a quarter of the values."""

    def __init__(self, kernel: PointKernel | VariationalKernel) -> None:
        super().__init__()
        self.kernel = kernel
        shape = kernel.mean.shape[-1:]
        self.gamma = self.add_weight(shape=shape, initializer="ones", name="gamma")
        self.beta = self.add_weight(shape=shape, initializer="zeros", name="beta")
        self.running_mean = self.add_weight(shape=shape, initializer="zeros", name="mean", trainable=False)
        self.running_variance = self.add_weight(shape=shape, initializer="ones", name="variance", trainable=False)
        self.built = True

    def draw(self, seed: tf.Tensor | None) -> BlockWeights:
        return BlockWeights(self.kernel.draw(seed), tf.convert_to_tensor(self.gamma), tf.convert_to_tensor(self.beta))

    def running_moments(self) -> Moments:
        return Moments(tf.convert_to_tensor(self.running_mean), tf.convert_to_tensor(self.running_variance))

    def apply(
        self, weights: BlockWeights, x: tf.Tensor, moments: Moments | None, fused: bool
    ) -> tuple[tf.Tensor, Moments]:
        """Returns the output, and the moments that normalized it: `moments`, or else those of this batch.

        `fused` kernels are the fastest on a large batch outside XLA. They are for first derivatives
        only, and pass no gradient to the returned moments.
        """
        kernel, gamma, beta = weights
        _, height, width, channels = x.shape
        if channels <= 3 and height % 2 == width % 2 == 0 and not tf.config.list_logical_devices("GPU"):
            return _apply_folded(weights, x, moments, fused)
        if moments is None and fused:
            y, moments = norm.fused_batch_norm(_convolve(x, kernel), gamma, beta)
            return tf.nn.relu(_pool(y, fused)), moments
        if moments is None:
            y = _convolve(x, kernel)
            moments = norm.moments_of(y)
            scale, shift = norm.scale_and_shift(moments, gamma, beta)
            y *= scale
        else:
            scale, shift = norm.scale_and_shift(moments, gamma, beta)
            y = _convolve(x, kernel * scale)
        return tf.nn.relu(tf.nn.bias_add(_pool(y, fused), shift)), moments


def _apply_folded(
    weights: BlockWeights, images: tf.Tensor, moments: Moments | None, fused: bool
) -> tuple[tf.Tensor, Moments]:
    """Folds the normalization into the kernel, so that the network's largest activation is only pooled."""
    (_, height, width, _), filters = images.shape, weights.kernel.shape[-1]
    windows, placed = kernels.windows_of(images), kernels.place_in_window(weights.kernel)
    moments = moments or kernels.window_moments(windows, placed)
    scale, shift = norm.scale_and_shift(moments, weights.gamma, weights.beta)
    if fused:
        y = _pool(tf.reshape(windows @ tf.reshape(placed * scale, [-1, 4 * filters]), [-1, 2, 2, filters]), fused)
    else:
        y = kernels.largest([windows @ kernel for kernel in tf.unstack(placed * scale, axis=1)])
    return tf.nn.relu(tf.nn.bias_add(tf.reshape(y, [-1, height // 2, width // 2, filters]), shift)), moments


def _convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.nn.conv2d(x, kernel, 1, "SAME")


def _pool(x: tf.Tensor, fused: bool) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 2, 2, "VALID") if fused else kernels.pool_by_selection(x)
