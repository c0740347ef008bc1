"""Adaptive risk minimization with a learned loss."""

import keras
import numpy as np
import tensorflow as tf

from tfmeta.methods.arm_bn import ARMBN
from tfmeta.methods.inner_loop import descend
from tfmeta.methods.learner import State
from tfmeta.nets.keras_net import KerasNet
from tfmeta.nets.mlp import MLP
from tfmeta.nets.normalization import Normalization
from tfmeta.settings import Settings

_ADAPTED = ("body", "head")


@keras.saving.register_keras_serializable("tfmeta")
class ARMLL(ARMBN):
    """Steps theta' = theta - alpha grad |f_loss(g(x_1)), ..., f_loss(g(x_K))|, on top of ARM-BN's moments."""

    per_task = adapts_weights = True

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        if isinstance(self.backbone, KerasNet):
            self.backbone.check_second_derivatives()
        self.loss_net = MLP([settings.classes, 32, 32, 32, 1], np.random.default_rng([settings.seed, 1]))

    def start(self) -> State:
        return super().start() | {"loss_net": self.loss_net.draw()}

    def start_stream(self) -> State:
        state = super().start_stream()
        origin = {part: state[part] for part in _ADAPTED}
        means = (tf.nest.map_structure(tf.zeros_like, origin), tf.zeros(()), tf.zeros(()))
        return state | {"origin": origin, "origin_moments": state["moments"], "means": means}

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        state, how = self.normalization(state, images)
        how = how._replace(fused="seed" not in state)  # training needs second derivatives
        if how.share is not None:
            return self.predict(self._streamed_step(state, images, how), images, how)

        def loss(weights: State) -> tf.Tensor:
            return tf.sqrt(tf.reduce_sum(self._squares(state | weights, images, how)[1]) + 1e-12)

        weights = {part: state[part] for part in _ADAPTED}
        rates = tf.nest.map_structure(lambda _: self.settings.inner_rate, weights)
        return self.predict(state | descend(loss, weights, rates, self.settings.inner_steps), images, how)

    def measure(self, images: tf.Tensor) -> State:
        return ARMBN.fold(self, self.start(), images)[0]

    def _squares(self, state: State, images: tf.Tensor, how: Normalization) -> tuple[State, tf.Tensor]:
        state, logits = self.predict(state, images, how)
        return state, tf.square(self.loss_net.apply(state["loss_net"], logits))

    def _streamed_step(self, state: State, images: tf.Tensor, how: Normalization) -> State:
        """A batch's gradient is sqrt(K) mean(grad s^2) / (2 sqrt(mean(s^2))), and a stream can keep both means.

        So each example moves the weights a little, towards where one step on all the examples would put them.
        """
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(state["origin"])
            unmoved, squares = self._squares(
                state | state["origin"], images, how._replace(stored=state["origin_moments"])
            )
            square = tf.reduce_mean(squares)
        latest = (tape.gradient(square, state["origin"]), square, tf.ones(()))
        means = tf.nest.map_structure(lambda old, new: old + how.share * (new - old), state["means"], latest)
        # The examples of the prior count as zeros. `seen` is the others' share, and shortens the first steps.
        gradient, square, seen = means
        rate = self.settings.inner_rate * self.settings.inner_steps * self.settings.batch_size**0.5 / 2
        rate *= tf.math.rsqrt(square / seen + 1e-12)
        weights = tf.nest.map_structure(lambda origin, slope: origin - rate * slope, state["origin"], gradient)
        return state | weights | {"origin_moments": unmoved["moments"], "means": means}
