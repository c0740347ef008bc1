"""Noise as a pure function of a seed. A seed of None means no noise, as in testing."""

import tensorflow as tf


def subseed(seed: tf.Tensor | None, index: int | tf.Tensor) -> tf.Tensor | None:
    """An independent seed for each index."""
    return None if seed is None else tf.random.fold_in(seed, index)


def dropout(x: tf.Tensor, rate: float, seed: tf.Tensor | None, index: int) -> tf.Tensor:
    if not rate or seed is None:
        return x
    return tf.nn.experimental.stateless_dropout(x, rate, subseed(seed, index))
