"""Fair federated averaging (Li, Sanjabi, Beirami and Smith, 2020)."""

import functools

import keras
import tensorflow as tf

from tfmeta.data.task import Task
from tfmeta.methods.erm import ERM
from tfmeta.methods.inner_loop import descend
from tfmeta.methods.learner import Outcome, State, accuracy, cross_entropy


@keras.saving.register_keras_serializable("tfmeta")
class QFedAvg(ERM):
    """Each group is a client k with the loss F_k. It takes local steps from w to w_k, each on a part of its batch.

    With L = 1 / rate and d_k = L (w - w_k), the server steps by sum_k F_k^q d_k / sum_k h_k, where
    h_k = q F_k^(q - 1) |d_k|^2 + L F_k^q. With q = 0 that leads to the mean of the w_k.
    """

    per_task = True

    def learn_from_task(self, state: State, task: Task) -> Outcome:
        rate, steps, q = self.settings.inner_rate, self.settings.inner_steps, self.settings.q
        local = start = {name: value for name, value in state.items() if name != "seed"}

        def part_loss(part: slice, weights: State) -> tf.Tensor:
            return cross_entropy(task.query_labels[part], self.classify(state | weights, task.query[part]))

        rates = tf.nest.map_structure(lambda _: rate, start)
        for step in range(steps):
            local = descend(functools.partial(part_loss, slice(step, None, steps)), local, rates, 1)
        change = tf.nest.map_structure(lambda before, after: (before - after) / rate, start, local)

        logits = self.classify(state, task.query)
        loss = cross_entropy(task.query_labels, logits)
        priority = (loss + 1e-10) ** q
        lipschitz = q * priority / (loss + 1e-10) * tf.linalg.global_norm(tf.nest.flatten(change)) ** 2
        update = tf.nest.map_structure(lambda value: priority * value, change)
        return Outcome(loss, accuracy(task.query_labels, logits), update, lipschitz + priority / rate)
