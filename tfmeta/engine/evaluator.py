"""What the trainer and the commands need of a test protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfmeta.methods.learner import Learner


class Evaluator:
    """Tests a learner. No variable changes."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def validate(self, tests: Sequence[Any]) -> tuple[float, dict[str, float]]:
        """The score that selects the weights, and the figures for the log."""
        raise NotImplementedError

    def report(self, tests: Sequence[Any]) -> dict[str, pd.DataFrame]:
        """The tables of a test by name: always `metrics`, and others as the method allows."""
        raise NotImplementedError


def pieces(array: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(array, range(max(1, size), len(array), max(1, size)))
