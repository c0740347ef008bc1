"""How well a support set predicts itself, and the temperature that this suggests."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize, special, stats

from tfmeta.methods.learner import Learner

_MOST_TRIALS, _FEWEST_TRIALS = 200, 4
_VALUES_ADAPTED_TO, _FEWEST_FOLDS = 2**21, 5  # of a large support set several are left out at once, to keep time linear


class LeaveOneOut(NamedTuple):
    right: int
    trials: int
    temperature: float  # divides the logits

    @property
    def accuracy(self) -> float:
        return self.right / self.trials

    def __str__(self) -> str:
        low, high = stats.binomtest(self.right, self.trials).proportion_ci(method="wilson")
        return (
            f"Expect about {self.accuracy:.0%} to be right (95% interval: {low:.0%} to {high:.0%}). The other examples "
            f"labelled {self.right} of {self.trials} support images rightly."
        )


def leave_one_out(learner: Learner, embedded: np.ndarray, labels: np.ndarray) -> LeaveOneOut | None:
    """Classifies each example by the others. None if too few examples have another of their class."""
    candidates = np.flatnonzero(np.bincount(labels)[labels] > 1)
    if len(candidates) < _FEWEST_TRIALS:
        return None
    chosen = np.random.default_rng(0).permutation(candidates)[:_MOST_TRIALS]
    chosen = chosen[np.argsort(labels[chosen], kind="stable")]  # so that a class is spread over the folds
    count = min(len(chosen), max(_FEWEST_FOLDS, _VALUES_ADAPTED_TO // embedded.size))
    folds = [chosen[first::count] for first in range(count)]

    def trial(examples: tf.Tensor, labels: tf.Tensor, others: tf.Tensor, fold: tf.Tensor) -> tf.Tensor:
        state = learner.adapt(learner.start(), tf.gather(examples, others), tf.gather(labels, others))
        return learner.classify(state, tf.gather(examples, fold))

    run = tf.function(trial, autograph=False) if learner.per_task else trial  # others are done before it is traced
    examples, given, everyone = tf.constant(embedded), learner.labels_of(labels), np.arange(len(labels))
    logits = np.concatenate([run(examples, given, np.delete(everyone, fold), fold) for fold in folds])
    left_out = np.concatenate(folds)
    right = int(np.sum(logits.argmax(-1) == labels[left_out]))
    return LeaveOneOut(right, len(left_out), _temperature(logits.astype(float), labels[left_out]))


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The most likely one, under a log-normal prior about 1. Without the prior, a few right answers mean certainty."""

    def cost(log_temperature: float) -> float:
        log_p = special.log_softmax(logits / np.exp(log_temperature), -1)
        return log_temperature**2 / (2 * 0.5**2) - log_p[np.arange(len(labels)), labels].sum()

    return float(np.exp(optimize.minimize_scalar(cost, bounds=(-10, 10)).x))
