"""The variables of a stack of convolutions with batch norm. A subclass says how they are applied."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfmeta.nets import norm
from tfmeta.nets.conv_kernel import PointKernel, VariationalKernel
from tfmeta.nets.noise import subseed
from tfmeta.nets.norm import Moments
from tfmeta.settings import Settings


class BlockWeights(NamedTuple):
    kernel: tf.Tensor  # without a bias, which batch norm would cancel
    gamma: tf.Tensor
    beta: tf.Tensor


class Block(keras.layers.Layer):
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


class ConvStack(keras.layers.Layer):
    def __init__(self, settings: Settings, kernels: Iterable[tf.Tensor]) -> None:
        super().__init__()
        self.settings = settings
        self.blocks = [Block(VariationalKernel(k, settings.rho) if settings.beta else PointKernel(k)) for k in kernels]
        self.built = True

    def draw(self, seed: tf.Tensor | None = None) -> list[BlockWeights]:
        """The weights as tensors. Under meta-regularization a seed gives one sample, and None the mean."""
        return [block.draw(subseed(seed, index)) for index, block in enumerate(self.blocks)]

    def running_moments(self) -> list[Moments]:
        return [block.running_moments() for block in self.blocks]

    def store_moments(self, measured: Sequence[Sequence[Moments]]) -> None:
        """Sets the running moments from each block's moments on several equally large batches."""
        for block, parts in zip(self.blocks, zip(*measured, strict=True), strict=True):
            mean, variance = norm.merge(parts)
            block.running_mean.assign(mean)
            block.running_variance.assign(variance)


def kernel_penalty(stacks: Iterable[ConvStack], settings: Settings) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
    """What --l1 and --beta add to a step's loss, and their unweighted terms for the log."""
    kernels = [block.kernel for stack in stacks for block in stack.blocks]
    total, terms = tf.zeros(()), {}
    if settings.l1:
        terms["l1"] = tf.add_n([tf.reduce_sum(tf.abs(kernel.mean)) for kernel in kernels])
        total += settings.l1 * terms["l1"]
    if settings.beta:
        terms["kl"] = tf.add_n([kernel.kl() for kernel in kernels])
        terms["sigma"] = tf.reduce_mean(tf.concat([tf.reshape(kernel.sigma(), [-1]) for kernel in kernels], 0))
        total += settings.beta * terms["kl"]
    return total, terms
