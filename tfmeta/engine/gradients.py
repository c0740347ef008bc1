"""The meta-gradient of one training step."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfmeta.data.task import Batch, Task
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
        self._compiled = tf.function(self._one_task, jit_compile=True, autograph=False)

    def __call__(self, batch: Batch, seed: tf.Tensor) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """Gradients for the learner's trainable variables, and the step's figures for the log."""
        with tf.GradientTape() as tape:
            state = self.learner.start_step(batch.images, seed)
            penalty, terms = self.learner.penalty()
        seed = state.pop("seed")
        outcome = (self._one_by_one if self.learner.per_task else self._together)(state, batch, seed)
        gradients = tape.gradient(
            [state, penalty],
            [variable.value for variable in self.learner.trainable_variables],
            output_gradients=[outcome.gradients, tf.ones(())],
            unconnected_gradients="zero",
        )
        loss = outcome.cross_entropy + penalty
        return gradients, {"loss": loss, "cross_entropy": outcome.cross_entropy, "accuracy": outcome.accuracy} | terms

    def _together(self, state: State, batch: Batch, seed: tf.Tensor) -> _Outcome:
        labels = batch.tasks.query_labels
        return _differentiate(lambda start: self.learner.solve_together(start | {"seed": seed}, batch), state, labels)

    def _one_task(self, state: State, task: Task, seed: tf.Tensor) -> _Outcome:
        return _differentiate(lambda start: self.learner.solve(start | {"seed": seed}, task), state, task.query_labels)

    def _one_by_one(self, state: State, batch: Batch, seed: tf.Tensor) -> _Outcome:
        """A task's activations stay in cache, and memory does not grow with the number of tasks.

        Tasks overlap in time but are added in order, so the sum is repeatable.
        """
        count = batch.tasks.query.shape[0]

        def add_task(index: tf.Tensor, total: _Outcome) -> tuple[tf.Tensor, _Outcome]:
            task = Task(*(tf.gather(part, index) for part in batch.tasks))
            task = task.taken_from(lambda positions: tf.gather(batch.images, positions))
            return index + 1, tf.nest.map_structure(tf.add, total, self._compiled(state, task, subseed(seed, index)))

        zero = _Outcome(tf.zeros(()), tf.zeros(()), tf.nest.map_structure(tf.zeros_like, state))
        _, total = tf.while_loop(lambda index, _: index < count, add_task, (0, zero), parallel_iterations=4)
        return tf.nest.map_structure(lambda value: value / count, total)


def _differentiate(logits_from: Callable[[State], tf.Tensor], state: State, labels: tf.Tensor) -> _Outcome:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(state)
        logits = logits_from(state)
        loss = cross_entropy(labels, logits)
    gradients = tape.gradient(loss, state, unconnected_gradients="zero")
    return _Outcome(loss, tf.reduce_mean(accuracy(labels, logits)), gradients)
