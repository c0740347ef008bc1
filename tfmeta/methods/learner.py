"""The one interface: start from shared weights, fold examples into a state, classify with that state."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from tfmeta.data.task import Batch, Task
from tfmeta.nets.conv_stack import ConvStack, kernel_penalty
from tfmeta.nets.jitter import jitter
from tfmeta.nets.replicas import sharded
from tfmeta.settings import Settings

State = dict[str, Any]  # a nest of tensors; in training, state["seed"] seeds the noise


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """The mean loss for one-hot labels, in a form that has derivatives of every order."""
    return -tf.reduce_mean(tf.reduce_sum(labels * tf.nn.log_softmax(logits), -1))


def accuracy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """The share of right answers along the last example axis."""
    return tf.reduce_mean(tf.cast(tf.argmax(logits, -1) == tf.argmax(labels, -1), logits.dtype), -1)


class Outcome(NamedTuple):
    """What some tasks contribute to a step. The step follows their summed gradients over their summed weights."""

    cross_entropy: tf.Tensor
    accuracy: tf.Tensor
    gradients: State  # with respect to the starting state
    weight: tf.Tensor


def differentiate(
    state: State, labels: tf.Tensor, loss_and_logits: Callable[[], tuple[tf.Tensor, tf.Tensor]]
) -> Outcome:
    weights = {name: value for name, value in state.items() if name != "seed"}
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(weights)
        loss, logits = loss_and_logits()
    gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
    return Outcome(loss, tf.reduce_mean(accuracy(labels, logits)), gradients, tf.ones(()))


def learn_by(solve: Callable[[State, Task], tf.Tensor], state: State, task: Task) -> Outcome:
    def loss_and_logits() -> tuple[tf.Tensor, tf.Tensor]:
        logits = solve(state, task)
        return cross_entropy(task.query_labels, logits), logits

    return differentiate(state, task.query_labels, loss_and_logits)


class Learner(keras.Model):
    """A method. `embed`, `adapt` and `classify` are pure functions of a state; they touch no variable.

    `adapt` and `classify` are written for one task. If `per_task` is false, the work that all tasks share
    is in `embed`, and tasks are vectorized. If it is true, each task is run on its own.
    """

    per_task = False
    compiles_tasks = True  # with XLA, if `per_task`
    takes_class_numbers = False  # in `adapt`, as well as one-hot labels, which grow with examples times classes

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        """`network` is the user's own backbone, if `settings.backbone` is "own"."""
        super().__init__(name=settings.model)
        self.settings = settings
        self.built = True

    def start(self) -> State:
        """The state before any adaptation, for testing."""
        return {}

    def start_step(self, images: tf.Tensor, seed: tf.Tensor) -> State:
        """The state that all the tasks of one training step, with these images, start from."""
        return self.start() | {"seed": seed}

    def prepare(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The images of a training step, as its tasks see them."""
        augment = self.settings.augment
        return jitter(images, seed, "jitter" in augment) if {"jitter", "nudge"} & set(augment) else images

    def embed(self, state: State, images: tf.Tensor) -> tf.Tensor:
        """Whatever does not depend on the task. Testing calls it once per image."""
        return images

    def adapt(self, state: State, support: tf.Tensor, labels: tf.Tensor) -> State:
        """Folds embedded examples, with one-hot labels [N, way], into a new state."""
        raise NotImplementedError

    def labels_of(self, numbers: np.ndarray) -> tf.Tensor:
        """Class numbers, in the smallest form that `adapt` takes."""
        return tf.constant(numbers) if self.takes_class_numbers else tf.one_hot(numbers, numbers.max() + 1)

    def classify(self, state: State, query: tf.Tensor) -> tf.Tensor:
        """Logits [N, way] for embedded images."""
        raise NotImplementedError

    def penalty(self) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """What is added once to a step's mean loss, and its terms for the log."""
        total, terms = kernel_penalty([layer for layer in self.layers if isinstance(layer, ConvStack)], self.settings)
        if self.settings.weight_decay:
            total += self.settings.weight_decay * tf.add_n([tf.nn.l2_loss(v) for v in self.trainable_variables])
        return total, terms

    def objective(self, state: State, batch: Batch, logits: tf.Tensor) -> tf.Tensor:
        """The data loss of a step whose tasks are solved together."""
        return cross_entropy(batch.tasks.query_labels, logits)

    def learn_from_task(self, state: State, task: Task) -> Outcome:
        """For a learner that is `per_task`."""
        return learn_by(self.solve, state, task)

    def learn_from_batch(self, state: State, batch: Batch) -> Outcome:
        """For any other."""

        def loss_and_logits() -> tuple[tf.Tensor, tf.Tensor]:
            logits = self.solve_together(state, batch)
            return self.objective(state, batch, logits), logits

        return differentiate(state, batch.tasks.query_labels, loss_and_logits)

    def measure(self, images: tf.Tensor) -> State:
        """The moments, and the like, of a batch of training images."""
        return {}

    def store(self, measured: Sequence[State]) -> None:
        """Keeps what was measured on equally large batches, as the unadapted state.

        A moving average would lag behind the weights, and include the noise that testing leaves out.
        """

    def fastest(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of one task, in the form in which it runs fastest."""
        return (
            tf.function(function, jit_compile=True, autograph=False)
            if self.per_task and self.compiles_tasks
            else function
        )

    def task_function(self) -> Callable[[State, Task], Outcome]:
        """`learn_from_task`, as training runs it."""
        return self.fastest(self.learn_from_task)

    def label(self, state: State, images: tf.Tensor) -> tf.Tensor:
        """Logits for images, where no derivative is wanted."""
        return self.classify(state, self.embed(state, images))

    def solve(self, state: State, task: Task) -> tf.Tensor:
        """The query logits of one embedded task."""
        return self.classify(self.adapt(state, task.support, task.support_labels), task.query)

    def solve_in_stages(self, state: State, task: Task) -> tf.Tensor:
        """Logits [stages, N, way] as adaptation goes on. The last stage is `solve`."""
        return self.fastest(self.solve)(state, task)[None]

    def solve_together(self, state: State, batch: Batch) -> tf.Tensor:
        """Logits [tasks, N, way] for a step's tasks, whose images are embedded as one batch."""
        embedded = sharded(lambda images: self.embed(state, images), batch.images)
        tasks = batch.tasks.taken_from(lambda positions: tf.gather(embedded, positions))
        return tf.vectorized_map(lambda task: self.solve(state, task), tasks)

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """(support images, their one-hot labels, query images) -> query logits."""
        support, labels, query = inputs
        state = self.start()
        return self.classify(self.adapt(state, self.embed(state, support), labels), self.embed(state, query))

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self.settings)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(Settings(**config))
