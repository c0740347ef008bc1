"""The few-shot backbone: four blocks of a 3x3 convolution, batch norm, ReLU and 2x2 max pooling.

A block pools before its shift and ReLU, with which pooling commutes, so that they touch a quarter of the values.
"""

import functools
import itertools
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.nets import first_block, norm, small_conv
from tfmeta.nets.brightness import scale_pixels
from tfmeta.nets.conv_stack import BlockWeights, ConvStack
from tfmeta.nets.noise import dropout
from tfmeta.nets.norm import Moments
from tfmeta.nets.pooling import pool
from tfmeta.nets.replicas import current_shard
from tfmeta.settings import Settings

_WORTH_COMPILING = 32  # images in a batch


class Conv4(ConvStack):
    def __init__(self, settings: Settings) -> None:
        widths = [settings.channels, *(round(settings.filters * settings.growth**block) for block in range(4))]
        seeds = np.random.default_rng(settings.seed).integers(2**31, size=4).tolist()
        shapes = [(3, 3, *pair) for pair in itertools.pairwise(widths)]
        super().__init__(
            settings, map(lambda seed, shape: keras.initializers.GlorotUniform(seed)(shape), seeds, shapes)
        )
        side = settings.image_size // (8 if settings.keep_map else 16)
        self.width = side**2 * widths[-1]
        self._scale = settings.image_size // 16 / side  # so that a larger map does not mean larger distances

    def apply(
        self,
        weights: Sequence[BlockWeights],
        images: tf.Tensor,
        moments: Sequence[Moments] | None = None,
        seed: tf.Tensor | None = None,
        fused: bool = False,
    ) -> tuple[tf.Tensor, list[Moments]]:
        """Images [N, H, W, C] from 0 to 255 -> features [N, width], and the moments that each block used.

        Without `moments` the batch's own are used. `fused` kernels are the fastest on a large batch outside
        XLA. They are for first derivatives only, and pass no gradient to the returned moments.
        """
        x, used = scale_pixels(images, weights[0].kernel.dtype, self.settings), []
        folds = self.settings.image_size % 2 == 0 and not tf.config.list_logical_devices("GPU")
        for index, block_weights in enumerate(weights):
            known = moments[index] if moments else None
            if folds and not index:
                x, block_moments = _folded_block(block_weights, x, known, fused)
            else:
                x, block_moments = _block(block_weights, x, known, fused, index < 3 or not self.settings.keep_map)
                x = x if index == 3 and self.settings.cosine else tf.nn.relu(x)
            x = dropout(x, self.settings.dropout, seed, index)
            used.append(block_moments)
        x = norm.unit_scale(x) if self.settings.unit_features else x
        return tf.reshape(x * self._scale, [-1, self.width]), used


def _block(
    weights: BlockWeights, x: tf.Tensor, moments: Moments | None, fused: bool, pools: bool
) -> tuple[tf.Tensor, Moments]:
    kernel, gamma, beta = weights
    shrink = functools.partial(pool, fused=fused) if pools else tf.identity
    stock = fused or tf.config.list_logical_devices("GPU")
    convolve = functools.partial(tf.nn.conv2d, strides=1, padding="SAME") if stock else small_conv.convolve
    if moments:
        scale, shift = norm.scale_and_shift(moments, gamma, beta)
        y = convolve(x, kernel * scale)
    else:
        y = convolve(x, kernel)
        if fused and not current_shard():
            y, moments = norm.fused_batch_norm(y, gamma, beta)
            return shrink(y), moments
        moments = norm.pooled(norm.moments_of(y))
        scale, shift = norm.scale_and_shift(moments, gamma, beta)
        y *= scale
    return tf.nn.bias_add(shrink(y), shift), moments


def _folded_block(
    weights: BlockWeights, images: tf.Tensor, moments: Moments | None, fused: bool
) -> tuple[tf.Tensor, Moments]:
    count, height, width, _ = images.shape
    fused = fused and (count or 0) >= _WORTH_COMPILING
    windows = (first_block.fused_windows_of if fused else first_block.windows_of)(images)
    moments = moments or norm.pooled(first_block.moments_from(windows, weights.kernel))
    scale, shift = norm.scale_and_shift(moments, weights.gamma, weights.beta)
    run = first_block.fused_convolve_and_pool if fused else first_block.convolve_and_pool
    y = run(windows, weights.kernel * scale, shift)
    return tf.reshape(y, [-1, height // 2, width // 2, y.shape[-1]]), moments
