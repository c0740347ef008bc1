"""Test-time training (Sun, Wang, Liu, Miller, Efros and Hardt, 2020)."""

import keras
import numpy as np
import tensorflow as tf

from tfmeta.data.task import Batch
from tfmeta.methods.group_learner import GroupLearner, without_moments
from tfmeta.methods.inner_loop import descend
from tfmeta.methods.learner import Outcome, State, cross_entropy, differentiate
from tfmeta.nets.normalization import Normalization
from tfmeta.nets.replicas import sharded
from tfmeta.settings import Settings


@keras.saving.register_keras_serializable("tfmeta")
class TTT(GroupLearner):
    """A second head on the backbone tells by how many quarters an image was turned.

    Both heads are trained jointly, without adapting. In testing, the backbone steps down the second head's loss.
    """

    adapts_weights = True

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        self.turn_head = self.new_head(4, np.random.default_rng([settings.seed, 1]))

    def start(self) -> State:
        return super().start() | {"turn_head": self.turn_head.draw()}

    def start_stream(self) -> State:
        state = super().start_stream()
        return state | {"origin": state["body"]}

    def turn_loss(self, state: State, images: tf.Tensor) -> tf.Tensor:
        """Over all four turns of images [N, H, W, C], which are normalized by their own moments."""
        turned = tf.concat([tf.image.rot90(images, turns) for turns in range(4)], 0)
        state = state | {"head": state["turn_head"]}
        logits = sharded(lambda part: self.predict(state, part[None], Normalization())[1][0], turned)
        return cross_entropy(tf.eye(4)[:, None], tf.reshape(logits, [4, -1, 4]))

    def learn_from_batch(self, state: State, batch: Batch) -> Outcome:
        def loss_and_logits() -> tuple[tf.Tensor, tf.Tensor]:
            logits = sharded(lambda part: self.predict(state, part)[1], tf.gather(batch.images, batch.tasks.query))
            return self.objective(state, batch, logits) + self.turn_loss(state, batch.images[::4]), logits

        return differentiate(state, batch.tasks.query_labels, loss_and_logits)

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        """A stream's weights are the running mean of those that each of its batches leads to."""
        start = state.get("origin", state["body"])
        rates = tf.nest.map_structure(lambda _: self.settings.inner_rate, start)
        body = descend(
            lambda w: self.turn_loss(state | {"body": w}, images[0]), start, rates, self.settings.inner_steps
        )
        state, share = self.count_in(state, images)
        if share is not None:
            body = tf.nest.map_structure(lambda old, new: old + share * (new - old), state["body"], body)
        return self.predict(state | {"body": body}, images)

    def measure(self, images: tf.Tensor) -> State:
        return self.predict(without_moments(self.start()), images)[0]
