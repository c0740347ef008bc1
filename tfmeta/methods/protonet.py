"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

import math

import keras
import tensorflow as tf

from tfmeta.methods.few_shot import FewShotLearner
from tfmeta.methods.learner import State
from tfmeta.settings import Settings

_FIRST_SHARPNESS, _PRETRAINED_SHARPNESS = 10, 25  # pretrained features all point in similar directions


def prototypes_of(features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Each class's mean: features [N, D] and one-hot labels [N, way], or class numbers [N] -> [way, D]."""
    if len(labels.shape) == 1:
        return tf.math.unsorted_segment_mean(features, labels, tf.reduce_max(labels) + 1)
    return tf.matmul(labels / tf.reduce_sum(labels, 0), features, transpose_a=True)


def closeness(features: tf.Tensor, prototypes: tf.Tensor) -> tf.Tensor:
    """-|f - c|^2 for each feature f and prototype c, plus |f|^2, which a softmax ignores."""
    return 2 * tf.matmul(features, prototypes, transpose_b=True) - tf.reduce_sum(tf.square(prototypes), -1)


@keras.saving.register_keras_serializable("tfmeta")
class ProtoNet(FewShotLearner):
    """p(y = k | x) is the softmax over k of -|f(x) - c_k|^2, where c_k is the mean of class k's support.

    With `--cosine`, features have length 1, and it is the softmax of s cos(f(x), c_k) for a learned s.
    """

    takes_class_numbers = True

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        if settings.cosine:
            first = keras.initializers.Constant(
                math.log(_PRETRAINED_SHARPNESS if settings.pretrained else _FIRST_SHARPNESS)
            )
            self.log_sharpness = self.add_weight(shape=(), initializer=first, name="log_sharpness")

    def start(self) -> State:
        return super().start() | ({"sharpness": tf.exp(self.log_sharpness)} if self.settings.cosine else {})

    def adapt(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> State:
        state, features = self.read_support(state, support)
        if self.settings.cosine:
            return state | {"prototypes": _unit(prototypes_of(_unit(features), labels))}
        return state | {"prototypes": prototypes_of(features, labels)}

    def classify(self, state: State, query: tf.Tensor) -> tf.Tensor:
        features = self.read_query(state, query)
        if self.settings.cosine:
            return state["sharpness"] * tf.matmul(_unit(features), state["prototypes"], transpose_b=True)
        return closeness(features, state["prototypes"])


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, -1, 1e-6)
