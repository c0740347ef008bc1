"""The 5x5 networks of adaptive risk minimization.

They run several groups at once, on maps laid out [height, width, batch, group, channels]. So each group's
own batch norm is an ordinary one with group x channels channels.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfmeta.nets import norm, wide_conv
from tfmeta.nets.brightness import scale_pixels
from tfmeta.nets.conv_stack import BlockWeights, ConvStack
from tfmeta.nets.mlp import initial_weights
from tfmeta.nets.noise import dropout
from tfmeta.nets.norm import Moments
from tfmeta.nets.normalization import Normalization, chosen_moments, group_moments, normalize
from tfmeta.nets.pooling import pool
from tfmeta.settings import Settings

KERNEL = 5


class ConvNet(ConvStack):
    """`padded` blocks that keep the image's size, then `pooled` ones without padding and with 2x2 max pooling."""

    def __init__(
        self, settings: Settings, random: np.random.Generator, channels: int, filters: int, padded: int, pooled: int
    ) -> None:
        inputs = [channels, *[filters] * (padded + pooled - 1)]
        super().__init__(settings, (initial_kernel(random, count, filters) for count in inputs))
        self.padded, self.width = padded, filters

    def apply(
        self,
        weights: Sequence[BlockWeights],
        images: tf.Tensor,
        normalization: Normalization,
        seed: tf.Tensor | None = None,
        context: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, list[Moments]]:
        """Images [group, batch, H, W, C] from 0 to 255 -> maps, and the moments that each block used.

        `context`, a map with a batch of one, stands for more channels of every image of its group.
        """
        x = scale_pixels(images, weights[0].kernel.dtype, self.settings)
        x, used = tf.transpose(x, [2, 3, 1, 0, 4]), []
        for index, (kernel, gamma, beta) in enumerate(weights):
            padded = index < self.padded
            stored = normalization.stored[index] if normalization.stored else None
            offset = None
            if context is not None and not index:  # a convolution is linear, so this part is computed once a group
                kernel, for_context = tf.split(kernel, [x.shape[-1], -1], 2)
                offset = convolve(context, for_context, padded)
            if index or (stored is None and offset is None and wide_conv.are_few(x.shape[2:4].num_elements())):
                x, moments = normalize(convolve(x, kernel, padded), gamma, beta, stored, normalization)
                x = x if padded else _pool(x, normalization.fused)
            else:
                x, moments = _first_block(x, BlockWeights(kernel, gamma, beta), offset, padded, stored, normalization)
            x = dropout(tf.nn.relu(x), self.settings.dropout, seed, index)
            used.append(moments)
        return x, used


def initial_kernel(random: np.random.Generator, channels: int, filters: int) -> tf.Tensor:
    return initial_weights(random, (KERNEL, KERNEL, channels, filters), KERNEL**2 * channels)


def convolve(x: tf.Tensor, kernel: tf.Tensor, padded: bool) -> tf.Tensor:
    size, _, _, groups, channels = x.shape
    y = wide_conv.convolve(tf.reshape(x, [size, size, -1, channels]), kernel, KERNEL // 2 if padded else 0)
    return tf.reshape(y, [*y.shape[:2], -1, groups, y.shape[-1]])


def _first_block(
    x: tf.Tensor,
    weights: BlockWeights,
    offset: tf.Tensor | None,
    padded: bool,
    stored: Moments | None,
    how: Normalization,
) -> tuple[tf.Tensor, Moments]:
    """Finds the moments from the images, so that the largest map is never measured, and is normalized after pooling."""
    kernel, gamma, beta = weights
    moments = chosen_moments(stored, lambda: _moments_from_patches(x, kernel, offset, padded, how.by_group), how)
    scale, shift = norm.scale_and_shift(moments, gamma, beta)
    # A scale that all groups share goes into the kernel. Otherwise its sign does, which decides what pooling picks.
    inside = tf.where(gamma < 0, -tf.ones_like(gamma), 1) if how.by_group else tf.reshape(scale, [-1])
    y = convolve(x, kernel * inside, padded)
    y = y if offset is None else y + offset * inside
    y = y if padded else _pool(y, how.fused)
    return (y * (scale * inside) if how.by_group else y) + shift, moments


def _moments_from_patches(
    x: tf.Tensor, kernel: tf.Tensor, offset: tf.Tensor | None, padded: bool, by_group: bool
) -> Moments:
    """The moments of `convolve(x, kernel) + offset`: those of its mean over the batch, and the spread about that."""
    size, _, _, groups, channels = x.shape
    apart, filters = groups if by_group else 1, kernel.shape[-1]
    centre = tf.reduce_mean(x, 2, keepdims=True)
    means = convolve(centre, kernel, padded)
    between = group_moments(means if offset is None else means + offset, by_group)
    patches = wide_conv.patches_of(tf.reshape(x - centre, [size, size, -1, channels]), KERNEL, KERNEL // 2 * padded)
    # Row by row: on a million terms, oneDNN's batched product falls back on code that is hundreds of times slower.
    rows = tf.transpose(tf.reshape(patches, [*patches.shape[:2], -1, apart]), [3, 1, 0, 2])
    covariance = tf.reduce_mean(tf.matmul(rows, rows, transpose_b=True), 1) / tf.cast(tf.shape(rows)[3], x.dtype)
    matrix = tf.reshape(kernel, [-1, filters])
    return between._replace(variance=between.variance + tf.reduce_sum(matrix * (covariance @ matrix), 1))


def _pool(x: tf.Tensor, fused: bool) -> tf.Tensor:
    """Pools the maps as one image with very many channels."""
    size, _, _, groups, channels = x.shape
    return tf.reshape(pool(tf.reshape(x, [1, size, size, -1]), fused), [size // 2, size // 2, -1, groups, channels])
