"""Adaptive risk minimization with a learned loss."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.methods.arm_bn import ARMBN
from tfmeta.methods.inner_loop import descend
from tfmeta.methods.learner import State
from tfmeta.nets.mlp import MLP
from tfmeta.settings import Settings

_ADAPTED = ("body", "head")


@keras.saving.register_keras_serializable("tfmeta")
class ARMLL(ARMBN):
    """Steps theta' = theta - alpha grad |f_loss(g(x_1)), ..., f_loss(g(x_K))|, on top of ARM-BN's moments.

    Each group gets its own weights, so it takes one group at a time.
    """

    per_task = True
    compiles_tasks = False  # XLA slows tasks this large

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.loss_net = MLP([settings.classes, 32, 32, 32, 1], np.random.default_rng([settings.seed, 1]))

    def start(self) -> State:
        return super().start() | {"loss_net": self.loss_net.draw()}

    def start_stream(self) -> State:
        state = super().start_stream()
        return state | {"origin": {part: state[part] for part in _ADAPTED}}

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        state, how = self.normalization(state, images)
        how = how._replace(fused="seed" not in state)  # training needs second derivatives

        def loss(weights: State) -> tf.Tensor:
            scores = self.loss_net.apply(state["loss_net"], self.predict(state | weights, images, how)[1])
            return tf.sqrt(tf.reduce_sum(tf.square(scores)) + 1e-12)

        weights, rate = {part: state[part] for part in _ADAPTED}, self.settings.inner_rate
        if how.share is not None:
            weights, rate = self._stream_on(state, weights, tf.cast(tf.shape(images)[1], tf.float32))
        rates = tf.nest.map_structure(lambda _: rate, weights)
        return self.predict(state | descend(loss, weights, rates, self.settings.inner_steps), images, how)

    def calibrate(self, batches: Sequence[tf.Tensor]) -> None:
        self.store([ARMBN.fold(self, self.start(), images)[0] for images in batches])

    def _stream_on(self, state: State, weights: State, added: tf.Tensor) -> tuple[State, tf.Tensor]:
        """The weights to step from, and a rate at which a batch's worth of examples add up to one batch step.

        After that, old steps fade as new ones come, or a long stream would walk ever further from its start.
        """
        batch = float(min(self.settings.batch_size, self.settings.stream_memory or self.settings.batch_size))
        share = tf.minimum(added / batch, 1)
        keep = tf.where(state["count"] >= batch, 1 - share, 1.0)
        weights = tf.nest.map_structure(lambda w, origin: origin + keep * (w - origin), weights, state["origin"])
        return weights, self.settings.inner_rate * tf.sqrt(share * self.settings.batch_size / batch)
