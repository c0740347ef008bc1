"""Conv4's block: a 3x3 convolution, batch norm, ReLU and 2x2 max pooling."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfmeta.nets import first_block, norm
from tfmeta.nets.conv_kernel import PointKernel, VariationalKernel
from tfmeta.nets.norm import Moments
from tfmeta.nets.pooling import pool_by_selection

_WORTH_COMPILING = 32  # images in a batch


class BlockWeights(NamedTuple):
    kernel: tf.Tensor
    gamma: tf.Tensor
    beta: tf.Tensor


class ConvBlock(keras.layers.Layer):
    """Pools before the shift and the ReLU, with which pooling commutes, so that they touch a quarter of the values."""

    def __init__(self, kernel: PointKernel | VariationalKernel, first: bool) -> None:
        super().__init__()
        self.kernel, self.first = kernel, first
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
        _, height, width, _ = x.shape
        if self.first and height % 2 == width % 2 == 0 and not tf.config.list_logical_devices("GPU"):
            return _apply_first(weights, x, moments, fused)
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


def _apply_first(
    weights: BlockWeights, images: tf.Tensor, moments: Moments | None, fused: bool
) -> tuple[tf.Tensor, Moments]:
    count, height, width, _ = images.shape
    fused = fused and (count or 0) >= _WORTH_COMPILING
    windows = (first_block.fused_windows_of if fused else first_block.windows_of)(images)
    moments = moments or first_block.moments_from(windows, weights.kernel)
    scale, shift = norm.scale_and_shift(moments, weights.gamma, weights.beta)
    run = first_block.fused_convolve_and_pool if fused else first_block.convolve_and_pool
    y = run(windows, weights.kernel * scale, shift)
    return tf.reshape(y, [-1, height // 2, width // 2, y.shape[-1]]), moments


def _convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.nn.conv2d(x, kernel, 1, "SAME")


def _pool(x: tf.Tensor, fused: bool) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 2, 2, "VALID") if fused else pool_by_selection(x)
