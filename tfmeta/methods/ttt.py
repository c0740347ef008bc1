"""Test-time training (Sun, Wang, Liu, Miller, Efros and Hardt, 2020)."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.data.task import Batch
from tfmeta.methods.group_learner import without_moments
from tfmeta.methods.learner import Outcome, State, cross_entropy, differentiate
from tfmeta.methods.stepping import SteppingLearner
from tfmeta.nets.normalization import Normalization
from tfmeta.settings import Settings


@keras.saving.register_keras_serializable("tfmeta")
class TTT(SteppingLearner):
    """A second head on the backbone tells by how many quarters an image was turned.

    Both heads are trained jointly, without adapting. In testing, the backbone steps down the second head's loss.
    """

    stepped = ("body",)

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        self.turn_head = self.new_head(4, np.random.default_rng([settings.seed, 1]))

    def start(self) -> State:
        return super().start() | {"turn_head": self.turn_head.draw()}

    def turn_loss(self, state: State, images: tf.Tensor) -> tf.Tensor:
        """Over all four turns of images [N, H, W, C], which are normalized by their own moments."""
        turned = tf.concat([tf.image.rot90(images, turns) for turns in range(4)], 0)
        _, logits = self.predict(state | {"head": state["turn_head"]}, turned[None], Normalization())
        return cross_entropy(tf.eye(4)[:, None], tf.reshape(logits, [4, -1, 4]))

    def learn_from_batch(self, state: State, batch: Batch) -> Outcome:
        def loss_and_logits() -> tuple[tf.Tensor, tf.Tensor]:
            _, logits = self.predict(state, tf.gather(batch.images, batch.tasks.query))
            return self.objective(batch, logits) + self.turn_loss(state, batch.images[::4]), logits

        return differentiate(state, batch.tasks.query_labels, loss_and_logits)

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        state, _ = self.count_in(state, images)
        return self.predict(self.step_on(state, lambda state: self.turn_loss(state, images[0]), images), images)

    def calibrate(self, batches: Sequence[tf.Tensor]) -> None:
        self.store([self.predict(without_moments(self.start()), images)[0] for images in batches])
