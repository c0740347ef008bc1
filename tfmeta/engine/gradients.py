"""The meta-gradient of one training step."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from tfmeta.data.task import Batch, Task
from tfmeta.methods.learner import Learner, State, accuracy, cross_entropy
from tfmeta.nets.noise import subseed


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
        self._task = learner.fastest(self._one_task)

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
        with _watching(state) as tape:
            logits = self.learner.solve_together(state | {"seed": seed}, batch)
            loss = self.learner.objective(batch, logits)
        return _outcome(tape, state, loss, batch.tasks.query_labels, logits)

    def _one_task(self, state: State, task: Task, seed: tf.Tensor) -> _Outcome:
        with _watching(state) as tape:
            logits = self.learner.solve(state | {"seed": seed}, task)
            loss = cross_entropy(task.query_labels, logits)
        return _outcome(tape, state, loss, task.query_labels, logits)

    def _one_by_one(self, state: State, batch: Batch, seed: tf.Tensor) -> _Outcome:
        """A task's activations stay in cache, and memory does not grow with the number of tasks.

        Tasks overlap in time but are added in order, so the sum is repeatable.
        """
        count = batch.tasks.query.shape[0]
        overlap = 4 if self.learner.compiles_tasks else 1  # the others are large, and fill the cores alone

        def add_task(index: tf.Tensor, total: _Outcome) -> tuple[tf.Tensor, _Outcome]:
            task = Task(*(tf.gather(part, index) for part in batch.tasks))
            task = task.taken_from(lambda positions: tf.gather(batch.images, positions))
            return index + 1, tf.nest.map_structure(tf.add, total, self._task(state, task, subseed(seed, index)))

        zero = _Outcome(tf.zeros(()), tf.zeros(()), tf.nest.map_structure(tf.zeros_like, state))
        _, total = tf.while_loop(lambda index, _: index < count, add_task, (0, zero), parallel_iterations=overlap)
        return tf.nest.map_structure(lambda value: value / count, total)


@contextlib.contextmanager
def _watching(state: State) -> Iterator[tf.GradientTape]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(state)
        yield tape


def _outcome(tape: tf.GradientTape, state: State, loss: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor) -> _Outcome:
    gradients = tape.gradient(loss, state, unconnected_gradients="zero")
    return _Outcome(loss, tf.reduce_mean(accuracy(labels, logits)), gradients)
