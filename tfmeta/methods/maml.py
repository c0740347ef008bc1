"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017)."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from tfmeta.data.task import Task
from tfmeta.methods.few_shot import FewShotLearner
from tfmeta.methods.inner_loop import descend, watch_steps
from tfmeta.methods.learner import Outcome, State, cross_entropy, learn_by
from tfmeta.settings import Settings

_MOST_STEPS_COMPILED_WHOLE = 3  # whole tasks run faster, but each step in them takes seconds to compile


class Head(NamedTuple):
    weights: tf.Tensor  # [way, D]
    bias: tf.Tensor  # [way]

    def logits(self, features: tf.Tensor) -> tf.Tensor:
        return tf.matmul(features, self.weights, transpose_b=True) + self.bias


@keras.saving.register_keras_serializable("tfmeta")
class MAML(FewShotLearner):
    """Adapts by gradient steps on the support loss, theta' = theta - alpha * grad L(theta, support).

    Each weight tensor has its own learned rate alpha, the same at every step.
    """

    adapts_body = True
    learns_head = True

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        if self.adapts_body and settings.backbone != "conv4" and not settings.first_order:
            self.backbone.check_second_derivatives()
        if self.learns_head:
            # From zero, no class is favoured, and the first inner step already compares queries with the support.
            shape = (settings.way, self.backbone.width)
            self.head_weights = self.add_weight(shape=shape, initializer="zeros", name="head_weights")
            self.head_bias = self.add_weight(shape=shape[:1], initializer="zeros", name="head_bias")
        self.log_rates = self.add_weight(
            shape=(len(tf.nest.flatten(self._layout())),),
            initializer=keras.initializers.Constant(math.log(settings.inner_rate)),
            name="log_rates",
        )

    def start(self) -> State:
        state = super().start()
        state["rates"] = tf.nest.pack_sequence_as(self._layout(), tf.unstack(tf.exp(self.log_rates)))
        if self.learns_head:
            state["head"] = Head(tf.convert_to_tensor(self.head_weights), tf.convert_to_tensor(self.head_bias))
        return state

    def first_head(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> Head:
        return state["head"]

    def adapt(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> State:
        loss = functools.partial(self._support_loss, state, support, labels)
        weights = self._first_weights(state, support, labels)
        weights = descend(loss, weights, state["rates"], self.settings.inner_steps, self.settings.first_order)
        return self.read_support(state | weights, support)[0]

    def classify(self, state: State, query: tf.Tensor) -> tf.Tensor:
        return state["head"].logits(self.read_query(state, query))

    def task_function(self) -> Callable[[State, Task], Outcome]:
        if self.settings.inner_steps <= _MOST_STEPS_COMPILED_WHOLE:
            return super().task_function()
        return functools.partial(learn_by, self._solve_in_parts)

    def solve_in_stages(self, state: State, task: Task) -> tf.Tensor:
        weights, step, query_logits = self._parts(state, task)
        return watch_steps(step, weights, self.settings.inner_steps, query_logits)

    def _solve_in_parts(self, state: State, task: Task) -> tf.Tensor:
        weights, step, query_logits = self._parts(state, task)
        for _ in range(self.settings.inner_steps):
            weights = step(weights)
        return query_logits(weights)

    def _parts(self, state: State, task: Task) -> tuple[State, Callable[[State], State], Callable[[State], tf.Tensor]]:
        """The first weights, one step, and the query's logits.

        The parts are compiled, not their loop: inside an XLA loop, convolutions are several times slower.
        """
        support, labels, query, _ = task

        def query_logits(weights: State) -> tf.Tensor:
            return self.classify(self.read_support(state | weights, support)[0], query)

        def step(weights: State) -> State:
            loss = functools.partial(self._support_loss, state, support, labels)
            return descend(loss, weights, state["rates"], 1, self.settings.first_order)

        return self.fastest(self._first_weights)(state, support, labels), self.fastest(step), self.fastest(query_logits)

    def _layout(self) -> State:
        """The structure of the weights that the inner loop changes."""
        return {"head": Head(0, 0)} | ({"body": self.backbone.draw()} if self.adapts_body else {})

    def _first_weights(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> State:
        state = state | {"head": self.first_head(state, support, labels)}
        return {part: state[part] for part in state["rates"]}

    def _support_loss(self, state: State, support: tf.Tensor, labels: tf.Tensor, weights: State) -> tf.Tensor:
        _, features = self.read_support(state | weights, support)
        return cross_entropy(labels, weights["head"].logits(features))
