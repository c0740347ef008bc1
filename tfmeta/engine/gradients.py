"""The meta-gradient of one training step."""

from typing import NamedTuple

import tensorflow as tf

from tfmeta.data.task import Task
from tfmeta.methods.learner import Learner, State, accuracy, cross_entropy
from tfmeta.nets.conv4 import subseed


class _Outcome(NamedTuple):
    cross_entropy: tf.Tensor
    accuracy: tf.Tensor
    gradients: State  # of the cross-entropy, with respect to the starting state


class MetaGradient:
    """Differentiates the tasks' mean loss with respect to the starting state, then the state and the penalty.

    So however the tasks are split up, weights are sampled once and the penalty counts once.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._one_task = tf.function(self._differentiate, jit_compile=True, autograph=False)

    def __call__(self, tasks: Task, seed: tf.Tensor) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """Gradients for the learner's trainable variables, and the step's figures for the log."""
        with tf.GradientTape() as tape:
            state = self.learner.start_step(tasks, seed)
            penalty, terms = self.learner.penalty()
        seed = state.pop("seed")
        outcome = (self._one_by_one if self.learner.per_task else self._differentiate)(state, tasks, seed)
        gradients = tape.gradient(
            [state, penalty],
            [variable.value for variable in self.learner.trainable_variables],
            output_gradients=[outcome.gradients, tf.ones(())],
            unconnected_gradients="zero",
        )
        loss = outcome.cross_entropy + penalty
        return gradients, {"loss": loss, "cross_entropy": outcome.cross_entropy, "accuracy": outcome.accuracy} | terms

    def _differentiate(self, state: State, tasks: Task, seed: tf.Tensor) -> _Outcome:
        solve = self.learner.solve if self.learner.per_task else self.learner.solve_together
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(state)
            logits = solve(state | {"seed": seed}, tasks)
            loss = cross_entropy(tasks.query_labels, logits)
        gradients = tape.gradient(loss, state, unconnected_gradients="zero")
        return _Outcome(loss, tf.reduce_mean(accuracy(tasks.query_labels, logits)), gradients)

    def _one_by_one(self, state: State, tasks: Task, seed: tf.Tensor) -> _Outcome:
        """A task's activations stay in cache, and memory does not grow with the number of tasks.

        Tasks overlap in time but are added in order, so the sum is repeatable.
        """
        count = tasks.query.shape[0]

        def add_task(index: tf.Tensor, total: _Outcome) -> tuple[tf.Tensor, _Outcome]:
            outcome = self._one_task(state, Task(*(part[index] for part in tasks)), subseed(seed, index))
            return index + 1, tf.nest.map_structure(tf.add, total, outcome)

        zero = _Outcome(tf.zeros(()), tf.zeros(()), tf.nest.map_structure(tf.zeros_like, state))
        _, total = tf.while_loop(lambda index, _: index < count, add_task, (0, zero), parallel_iterations=4)
        return tf.nest.map_structure(lambda value: value / count, total)
