"""Batch normalization with the moments as explicit values."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfmeta.nets.replicas import current_shard, summed

EPSILON = 1e-5


class Moments(NamedTuple):
    mean: tf.Tensor
    variance: tf.Tensor


def moments_of(x: tf.Tensor) -> Moments:
    """Per-channel moments. `tf.nn.moments` stops a gradient, which makes its second derivative wrong."""
    x = tf.reshape(x, [-1, x.shape[-1]])
    mean = tf.reduce_mean(x, 0)
    return Moments(mean, tf.reduce_mean(tf.square(x - mean), 0))


def merge(parts: Sequence[Moments]) -> Moments:
    """The moments of equally large batches taken together. A part may be a stack of several batches' moments."""
    means, variances = (
        tf.concat([tf.reshape(m, [-1, m.shape[-1]]) for m in kind], 0) for kind in zip(*parts, strict=True)
    )
    between = moments_of(means)
    return Moments(between.mean, between.variance + tf.reduce_mean(variances, 0))


def pooled(own: Moments) -> Moments:
    """The moments of a whole batch, from those of this replica's part."""
    if not (shard := current_shard()):
        return own
    share = len(shard.rows) / shard.total
    mean = summed(share * own.mean)
    return Moments(mean, summed(share * (own.variance + tf.square(own.mean - mean))))


def blend(old: Moments, new: Moments, share: tf.Tensor) -> Moments:
    """The moments of two batches taken together, where `new` is that share of all the values."""
    gap = new.mean - old.mean
    return Moments(old.mean + share * gap, (1 - share) * (old.variance + share * gap**2) + share * new.variance)


def unit_scale(x: tf.Tensor) -> tf.Tensor:
    """Scales each example [..., H, W, C] to a mean square of 1."""
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), [-3, -2, -1], keepdims=True) + EPSILON)


def scale_and_shift(
    moments: Moments, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float = EPSILON
) -> tuple[tf.Tensor, tf.Tensor]:
    """Batch norm with known moments is `x * scale + shift`."""
    scale = gamma * tf.math.rsqrt(moments.variance + epsilon)
    return scale, beta - moments.mean * scale


def fused_batch_norm(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float = EPSILON
) -> tuple[tf.Tensor, Moments]:
    """Normalizes by the batch's own moments in one kernel. No gradient flows through the returned moments."""
    y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=epsilon)
    count = tf.cast(tf.size(x) // x.shape[-1], x.dtype)
    return y, Moments(mean, unbiased * (count - 1) / count)
