"""What ARM-LL and TTT share: they adapt by gradient steps on a loss that needs no labels."""

from collections.abc import Callable

import tensorflow as tf

from tfmeta.methods.group_learner import GroupLearner
from tfmeta.methods.inner_loop import descend
from tfmeta.methods.learner import State


class SteppingLearner(GroupLearner):
    adapts_weights = True
    stepped: tuple[str, ...]  # the parts of the state that the steps change

    def start_stream(self) -> State:
        state = super().start_stream()
        return state | {"origin": {part: state[part] for part in self.stepped}}

    def step_on(self, state: State, loss: Callable[[State], tf.Tensor], images: tf.Tensor) -> State:
        """Steps down `loss(state)`. A stream must have counted the images in.

        In a stream, a batch's worth of examples add up to one batch step. After that, old steps fade as new ones
        come, or a long stream would walk ever further from its start.
        """
        settings = self.settings
        weights, rate = {part: state[part] for part in self.stepped}, settings.inner_rate
        if "origin" in state:
            added = tf.cast(tf.shape(images)[1], tf.float32)
            memory = float(min(settings.batch_size, settings.stream_memory or settings.batch_size))
            share = tf.minimum(added / memory, 1)
            keep = tf.where(state["count"] >= memory, 1 - share, 1.0)
            weights = tf.nest.map_structure(lambda w, origin: origin + keep * (w - origin), weights, state["origin"])
            rate *= share * self.batch_loss_ratio(share * memory)
        rates = tf.nest.map_structure(lambda _: rate, weights)
        return state | descend(lambda w: loss(state | w), weights, rates, settings.inner_steps)

    def batch_loss_ratio(self, examples: tf.Tensor) -> tf.Tensor:
        """How much larger a whole batch's loss is than that of so many examples."""
        return tf.ones(())
