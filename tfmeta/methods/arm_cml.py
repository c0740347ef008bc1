"""Adaptive risk minimization with a contextual meta-learner."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.methods.group_learner import GroupLearner
from tfmeta.methods.learner import State
from tfmeta.nets.convnet import ConvNet, convolve, initial_kernel
from tfmeta.nets.noise import subseed
from tfmeta.nets.normalization import Normalization
from tfmeta.settings import Settings

_CONTEXT_WEIGHTS, _CONTEXT_DROPOUT = 2, 3


@keras.saving.register_keras_serializable("tfmeta")
class ARMCML(GroupLearner):
    """Classifies each image together with the context c = mean_k f_cont(x_k) of its group's batch.

    Before it has seen an image, its context is the mean over the training groups.
    """

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network, settings.context_channels)
        random = np.random.default_rng([settings.seed, 1])
        filters, size, channels = max(1, settings.filters // 2), settings.image_size, settings.context_channels
        self.context_net = ConvNet(settings, random, settings.channels, filters, padded=2, pooled=0)
        self.context_kernel = keras.Variable(initial_kernel(random, filters, channels), name="context_kernel")
        self.mean_context = self.add_weight(
            shape=(size, size, 1, 1, channels), initializer="zeros", name="mean_context", trainable=False
        )

    def start(self) -> State:
        return super().start() | {
            "context_body": self.context_net.draw(),
            "context_kernel": tf.convert_to_tensor(self.context_kernel),
            "context_moments": self.context_net.running_moments(),
            "context": tf.convert_to_tensor(self.mean_context),
        }

    def start_step(self, images: tf.Tensor, seed: tf.Tensor) -> State:
        return super().start_step(images, seed) | {
            "context_body": self.context_net.draw(subseed(seed, _CONTEXT_WEIGHTS))
        }

    def start_stream(self) -> State:
        state = super().start_stream()
        return state | {"prior": state["context"], "seen": state["context"]}

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        how, seed = Normalization(state.get("context_moments")), subseed(state.get("seed"), _CONTEXT_DROPOUT)
        hidden, moments = self.context_net.apply(state["context_body"], images, how, seed)
        # The last layer is linear, so it is applied once to the sum instead of to each image.
        total = convolve(tf.reduce_sum(hidden, 2, keepdims=True), state["context_kernel"], padded=True)
        context = total / tf.cast(tf.shape(images)[1], total.dtype)
        state, share = self.count_in(state, images)
        if share is not None:
            state |= {"seen": (1 - share) * state["seen"] + share * context}
            context = self._with_prior(state)
        return self.predict(state | {"context": context, "context_moments": moments}, images)

    def _with_prior(self, state: State) -> tf.Tensor:
        """The training data's context stands in for those of a stream's first examples that have yet to come."""
        enough = min(self.settings.stream_prior, self.settings.stream_memory or self.settings.stream_prior)
        trust = state["count"] / tf.maximum(state["count"], enough)
        return trust * state["seen"] + (1 - trust) * state["prior"]

    def store(self, measured: Sequence[State]) -> None:
        super().store(measured)
        self.context_net.store_moments([state["context_moments"] for state in measured])
        contexts = tf.concat([state["context"] for state in measured], 3)
        self.mean_context.assign(tf.reduce_mean(contexts, 3, keepdims=True))
