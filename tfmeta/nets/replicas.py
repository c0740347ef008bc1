"""One batch, shared out among the replicas of `tf.distribute`. With one replica, nothing here does anything."""

import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf


class Shard(NamedTuple):
    rows: range  # this replica's
    total: int


# Local replicas are traced in threads that take turns, so each needs a value of its own.
_SHARD: contextvars.ContextVar[Shard | None] = contextvars.ContextVar("shard", default=None)


def current_shard() -> Shard | None:
    """Inside `sharded`, if there are several replicas."""
    return _SHARD.get()


def own_rows(total: int) -> range:
    """This replica's part of so many rows. It may be empty."""
    context = tf.distribute.get_replica_context()
    replica, replicas = int(tf.get_static_value(context.replica_id_in_sync_group)), context.num_replicas_in_sync
    return range(total * replica // replicas, total * (replica + 1) // replicas)


def sharded(function: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """`function(inputs)` on every replica, each of which computes only its own rows.

    Rows may affect each other only through `norm.pooled`.
    """
    if tf.distribute.get_replica_context().num_replicas_in_sync == 1:
        return function(inputs)
    total = inputs.shape[0]
    rows = own_rows(total)
    token = _SHARD.set(Shard(rows, total))
    try:  # without a row, it still has to join the others' reductions
        outputs = function(inputs[rows.start : rows.start + max(1, len(rows))])[: len(rows)]
    finally:
        _SHARD.reset(token)
    return summed(tf.pad(outputs, [[rows.start, total - rows.stop], *[[0, 0]] * (outputs.shape.rank - 1)]))


def summed(values: Any) -> Any:
    """A nest of tensors, summed over the replicas, with a gradient."""
    context = tf.distribute.get_replica_context()
    return values if context.num_replicas_in_sync == 1 else context.all_reduce("SUM", values)
