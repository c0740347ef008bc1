"""Batch norm over several groups at once, on maps laid out [A, B, batch, group, channels]."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfmeta.nets import norm
from tfmeta.nets.norm import Moments
from tfmeta.nets.replicas import current_shard


class Normalization(NamedTuple):
    """Whose moments the blocks use."""

    stored: Sequence[Moments] | None = None  # if None, the batch's own
    by_group: bool = False  # each group's own, rather than those of all the groups together
    share: tf.Tensor | None = None  # if given, the weight with which the batch's own join the stored ones
    fused: bool = True  # kernels that are faster, but for first derivatives only


def normalize(
    x: tf.Tensor,
    gamma: tf.Tensor,
    beta: tf.Tensor,
    stored: Moments | None,
    how: Normalization,
    epsilon: float = norm.EPSILON,
) -> tuple[tf.Tensor, Moments]:
    """The normalized maps, and the moments that were used."""
    *sides, _, groups, channels = x.shape
    if how.fused and stored is None and (how.by_group or not current_shard()):
        apart = groups if how.by_group else 1
        flat = tf.reshape(x, [*sides, -1, apart * channels])
        flat, own = norm.fused_batch_norm(flat, tf.tile(gamma, [apart]), tf.tile(beta, [apart]), epsilon)
        return tf.reshape(flat, [*sides, -1, groups, channels]), _rows(own, channels)
    moments = chosen_moments(stored, lambda: group_moments(x, how.by_group), how)
    scale, shift = norm.scale_and_shift(moments, gamma, beta, epsilon)
    return x * scale + shift, moments


def chosen_moments(stored: Moments | None, measure: Callable[[], Moments], how: Normalization) -> Moments:
    if stored is None:
        return measure() if how.by_group else norm.pooled(measure())
    if how.share is None:
        return stored
    own = measure()
    blended = tf.nest.map_structure(tf.stop_gradient, norm.blend(stored, own, how.share))
    # The new examples stand for all in the gradient. With only their share, a step would move what batch norm cancels.
    own = own._replace(variance=own.variance + tf.square(own.mean - blended.mean))
    return tf.nest.map_structure(lambda value, path: value + (path - tf.stop_gradient(path)), blended, own)


def group_moments(x: tf.Tensor, by_group: bool) -> Moments:
    *_, groups, channels = x.shape
    return _rows(norm.moments_of(tf.reshape(x, [-1, groups * channels if by_group else channels])), channels)


def _rows(moments: Moments, channels: int) -> Moments:
    """A row for each group, or one for all."""
    return Moments(*(tf.reshape(moment, [-1, channels]) for moment in moments))
