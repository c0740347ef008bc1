"""Noise as a pure function of a seed. A seed of None means no noise, as in testing."""

import tensorflow as tf

from tfmeta.nets.replicas import current_shard


def subseed(seed: tf.Tensor | None, index: int | tf.Tensor) -> tf.Tensor | None:
    """An independent seed for each index."""
    return None if seed is None else tf.random.fold_in(seed, index)


def dropout(x: tf.Tensor, rate: float, seed: tf.Tensor | None, index: int) -> tf.Tensor:
    if not rate or seed is None:
        return x
    if shard := current_shard():  # or the replicas would repeat one mask
        seed = subseed(seed, shard.rows.start)
    return tf.nn.experimental.stateless_dropout(x, rate, subseed(seed, index))
