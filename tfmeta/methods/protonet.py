"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

import keras
import tensorflow as tf

from tfmeta.methods.few_shot import FewShotLearner
from tfmeta.methods.learner import State


def prototypes_of(features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Each class's mean: features [N, D] and one-hot labels [N, way] -> [way, D]."""
    return tf.matmul(labels / tf.reduce_sum(labels, 0), features, transpose_a=True)


def closeness(features: tf.Tensor, prototypes: tf.Tensor) -> tf.Tensor:
    """-|f - c|^2 for each feature f and prototype c, plus |f|^2, which a softmax ignores."""
    return 2 * tf.matmul(features, prototypes, transpose_b=True) - tf.reduce_sum(tf.square(prototypes), -1)


@keras.saving.register_keras_serializable("tfmeta")
class ProtoNet(FewShotLearner):
    """p(y = k | x) is the softmax over k of -|f(x) - c_k|^2, where c_k is the mean of class k's support."""

    def adapt(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> State:
        state, features = self.read_support(state, support)
        return state | {"prototypes": prototypes_of(features, labels)}

    def classify(self, state: State, query: tf.Tensor) -> tf.Tensor:
        return closeness(self.read_query(state, query), state["prototypes"])
