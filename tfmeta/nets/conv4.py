"""The four-block backbone of the few-shot study, with its three regularizers."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.nets import norm
from tfmeta.nets.conv_block import BlockWeights, ConvBlock
from tfmeta.nets.conv_kernel import PointKernel, VariationalKernel
from tfmeta.nets.norm import Moments
from tfmeta.settings import Settings

BLOCKS = 4


def subseed(seed: tf.Tensor | None, index: int | tf.Tensor) -> tf.Tensor | None:
    """An independent seed for each index. None, which means no noise, stays None."""
    return None if seed is None else tf.random.fold_in(seed, index)


def _unit_scale(x: tf.Tensor) -> tf.Tensor:
    """Scales each example to a mean square of 1."""
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), [1, 2, 3], keepdims=True) + norm.EPSILON)


class Conv4(keras.layers.Layer):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.dropout, self.l1, self.beta = settings.dropout, settings.l1, settings.beta
        self.standardize, self.unit_features = settings.standardize, settings.unit_features
        channels, size = settings.channels, settings.image_size
        blocks: list[ConvBlock] = []
        for seed in np.random.default_rng(settings.seed).integers(2**31, size=BLOCKS):
            initial = keras.initializers.GlorotUniform(int(seed))((3, 3, channels, settings.filters))
            kernel = VariationalKernel(initial, settings.rho) if self.beta else PointKernel(initial)
            blocks.append(ConvBlock(kernel, first=not blocks))
            channels, size = settings.filters, size // 2
        self.blocks = blocks
        self.width = size * size * channels
        self.built = True

    def draw(self, seed: tf.Tensor | None = None) -> list[BlockWeights]:
        """The weights as tensors. Under meta-regularization a seed gives one sample, and None the mean."""
        return [block.draw(subseed(seed, index)) for index, block in enumerate(self.blocks)]

    def running_moments(self) -> list[Moments]:
        return [block.running_moments() for block in self.blocks]

    def apply(
        self,
        weights: Sequence[BlockWeights],
        images: tf.Tensor,
        moments: Sequence[Moments] | None = None,
        seed: tf.Tensor | None = None,
        fused: bool = False,
    ) -> tuple[tf.Tensor, list[Moments]]:
        """Images [N, H, W, C] from 0 to 255 -> features [N, width], and the moments that each block used.

        Without `moments` the batch's own are used. Without a `seed` there is no dropout.
        """
        x, used = tf.cast(images, weights[0].kernel.dtype) / 255, []
        if self.standardize:
            x = _unit_scale(x - tf.reduce_mean(x, [1, 2, 3], keepdims=True))
        for index, block in enumerate(self.blocks):
            x, block_moments = block.apply(weights[index], x, moments[index] if moments else None, fused)
            used.append(block_moments)
            if self.dropout and seed is not None:
                x = tf.nn.experimental.stateless_dropout(x, self.dropout, subseed(seed, index))
        return tf.reshape(_unit_scale(x) if self.unit_features else x, [-1, self.width]), used

    def calibrate(self, batches: Sequence[tf.Tensor]) -> None:
        """Sets the running moments to those of these equally large batches, under the present weights."""
        measured = [self.apply(self.draw(), images, fused=True)[1] for images in batches]
        for block, parts in zip(self.blocks, zip(*measured, strict=True), strict=True):
            mean, variance = norm.merge(parts)
            block.running_mean.assign(mean)
            block.running_variance.assign(variance)

    def penalty(self) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """What the regularizers add to a step's loss, and their unweighted terms for the log."""
        kernels = [block.kernel for block in self.blocks]
        total, terms = tf.zeros(()), {}
        if self.l1:
            terms["l1"] = tf.add_n([tf.reduce_sum(tf.abs(kernel.mean)) for kernel in kernels])
            total += self.l1 * terms["l1"]
        if self.beta:
            terms["kl"] = tf.add_n([kernel.kl() for kernel in kernels])
            terms["sigma"] = tf.reduce_mean(tf.concat([tf.reshape(kernel.sigma(), [-1]) for kernel in kernels], 0))
            total += self.beta * terms["kl"]
        return total, terms
