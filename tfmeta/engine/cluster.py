"""The devices and machines that train one run together.

Every worker holds all the weights and applies the same summed gradient, so they stay equal.
"""

import functools
import hashlib
import json
import os
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.errors import InputError
from tfmeta.run_folder import Config

LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.InternalError)


@functools.cache  # two strategies in one process would mix up their reductions
def _local_strategy() -> tf.distribute.Strategy:
    has_gpus = len(tf.config.list_logical_devices("GPU")) > 1
    return tf.distribute.MirroredStrategy() if has_gpus else tf.distribute.get_strategy()


class Cluster:
    """Each method is a meeting: all workers must call it, in the same order."""

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        """By default, this machine's GPUs."""
        self.strategy = strategy or _local_strategy()
        self._is_alone = not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.is_chief = self._is_alone or self.strategy.extended.should_checkpoint

    @classmethod
    def join(cls) -> "Cluster":
        """Waits for the workers that TF_CONFIG names. Call it before TensorFlow runs anything."""
        try:
            described = json.loads(os.environ["TF_CONFIG"])
            described["cluster"][described["task"]["type"]][int(described["task"]["index"])]
            return cls(tf.distribute.MultiWorkerMirroredStrategy())
        except (ValueError, LookupError, TypeError, tf.errors.OpError) as error:
            raise InputError(
                f"Cannot join the cluster in TF_CONFIG ({type(error).__name__}: {str(error).splitlines()[0]}). It must "
                'look like {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
            ) from None

    def any(self, flag: bool) -> bool:
        return flag if self._is_alone else bool(self._sum(np.array([flag], float), from_all=True)[0])

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        return values if self._is_alone else self._sum(values.astype(float), from_all=False).astype(values.dtype)

    def copy_from_chief(self, variables: Sequence[keras.Variable]) -> None:
        for variable in () if self._is_alone else variables:
            variable.assign(self.from_chief(np.asarray(variable.numpy())))

    def agree_to_train(self, config: Config | None) -> bool:
        """Whether the chief has a run to train. Raises unless all have the same settings and data."""
        described = repr(config and (config.settings, sorted(d["fingerprint"] for d in config.data.values())))
        own = np.array([config is not None, *hashlib.sha256(described.encode()).digest()])
        chiefs = self.from_chief(own)
        if self.any(bool(chiefs[0] and (own != chiefs).any())):
            raise InputError("The workers have different flags or data. Give each the same command and data sets.")
        return bool(chiefs[0])

    def _sum(self, values: np.ndarray, from_all: bool) -> np.ndarray:
        parts = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(
                values if from_all or not context.replica_id_in_sync_group else np.zeros_like(values)
            )
        )
        return self.strategy.reduce("SUM", parts, axis=None).numpy()
