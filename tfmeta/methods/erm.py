"""Empirical risk minimization."""

import keras
import tensorflow as tf

from tfmeta.methods.group_learner import GroupLearner
from tfmeta.methods.learner import State


@keras.saving.register_keras_serializable("tfmeta")
class ERM(GroupLearner):
    """An ordinary classifier. With `--sampler=upweighted` it is the upweighting baseline."""

    adapts = False

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        return self.predict(state, images)
