"""Distributionally robust neural networks (Sagawa, Koh, Hashimoto and Liang, 2020)."""

import keras
import tensorflow as tf

from tfmeta.data.task import Batch
from tfmeta.methods.erm import ERM
from tfmeta.methods.learner import State
from tfmeta.settings import Settings


@keras.saving.register_keras_serializable("tfmeta")
class DRNN(ERM):
    """Minimizes sum_g q_g L_g, after the update q_g <- q_g exp(rate L_g), normalized. An absent group has L_g = 0."""

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        self.log_weights = self.add_weight(
            shape=(settings.groups,), initializer="zeros", name="log_weights", trainable=False
        )

    def start_step(self, images: tf.Tensor, seed: tf.Tensor) -> State:
        """The weights are read once, so that every replica assigns the same new ones."""
        return super().start_step(images, seed) | {"log_weights": tf.convert_to_tensor(self.log_weights)}

    def objective(self, state: State, batch: Batch, logits: tf.Tensor) -> tf.Tensor:
        losses = tf.nn.softmax_cross_entropy_with_logits(batch.tasks.query_labels, logits)
        by_group = tf.math.unsorted_segment_mean(losses, batch.groups, self.settings.groups)
        log_weights = tf.stop_gradient(tf.nn.log_softmax(state["log_weights"] + self.settings.robust_rate * by_group))
        self.log_weights.assign(log_weights)
        return tf.reduce_sum(tf.exp(log_weights) * by_group)
