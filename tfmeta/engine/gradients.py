"""The meta-gradient of one training step."""

import tensorflow as tf

from tfmeta.data.task import Batch, Task
from tfmeta.methods.learner import Learner, Outcome, State
from tfmeta.nets.noise import subseed
from tfmeta.nets.replicas import own_rows, summed


class MetaGradient:
    """Differentiates the tasks' mean loss with respect to the starting state, then the state and the penalty.

    So however the tasks are split up, in time or among replicas, weights are sampled once and the penalty counts once.
    """

    def __init__(self, learner: Learner, strategy: tf.distribute.Strategy | None = None) -> None:
        self.learner, self._strategy = learner, strategy or tf.distribute.get_strategy()
        self._task = learner.task_function()

    def __call__(self, batch: Batch, seed: tf.Tensor) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """Gradients for the learner's trainable variables, and the step's figures for the log."""
        with tf.GradientTape() as tape:
            state = self.learner.start_step(batch.images, seed)
            penalty, terms = self.learner.penalty()
        seed = state.pop("seed")
        outcomes = self._strategy.run(self._learn, (state, batch, seed))
        outcome = tf.nest.map_structure(lambda value: self._strategy.experimental_local_results(value)[0], outcomes)
        gradients = tape.gradient(
            [state, penalty],
            [variable.value for variable in self.learner.trainable_variables],
            output_gradients=[tf.nest.map_structure(lambda g: g / outcome.weight, outcome.gradients), tf.ones(())],
            unconnected_gradients="zero",
        )
        loss = outcome.cross_entropy + penalty
        return gradients, {"loss": loss, "cross_entropy": outcome.cross_entropy, "accuracy": outcome.accuracy} | terms

    def _learn(self, state: State, batch: Batch, seed: tf.Tensor) -> Outcome:
        """Runs on each replica, and returns the whole step's outcome."""
        if self.learner.per_task:
            return summed(self._one_by_one(state, batch, seed))
        # Each replica has the whole loss, though it embedded only some of the images.
        outcome = self.learner.learn_from_batch(state | {"seed": seed}, batch)
        return tf.nest.map_structure(lambda value: value / self._strategy.num_replicas_in_sync, summed(outcome))

    def _one_by_one(self, state: State, batch: Batch, seed: tf.Tensor) -> Outcome:
        """A task's activations stay in cache, and memory does not grow with the number of tasks.

        Tasks overlap in time but are added in order, so the sum is repeatable.
        """
        count = batch.tasks.query.shape[0]
        own = own_rows(count)
        overlap = 4 if self.learner.compiles_tasks else 1  # the others are large, and fill the cores alone

        def add_task(index: tf.Tensor, total: Outcome) -> tuple[tf.Tensor, Outcome]:
            task = Task(*(tf.gather(part, index) for part in batch.tasks))
            task = task.taken_from(lambda positions: tf.gather(batch.images, positions))
            outcome = self._task(state | {"seed": subseed(seed, index)}, task)
            return index + 1, tf.nest.map_structure(tf.add, total, outcome)

        zero = Outcome(tf.zeros(()), tf.zeros(()), tf.nest.map_structure(tf.zeros_like, state), tf.zeros(()))
        _, total = tf.while_loop(
            lambda index, _: index < own.stop, add_task, (own.start, zero), parallel_iterations=overlap
        )
        return total._replace(cross_entropy=total.cross_entropy / count, accuracy=total.accuracy / count)
