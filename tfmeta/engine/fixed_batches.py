"""Running a network on any number of images, with one trace."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmeta.engine.evaluator import pieces
from tfmeta.methods.learner import Learner

_PIXELS_AT_ONCE = 128 * 28 * 28  # few enough for the activations to stay in cache


class FixedBatches:
    """Calls `function(*others, images)` on batches of one size, filled up with repeats. No image may affect another."""

    def __init__(self, function: Callable[..., tf.Tensor], image_size: int) -> None:
        self.size = max(1, _PIXELS_AT_ONCE // image_size**2)
        self.traced = tf.function(function, autograph=False)

    def __call__(self, images: np.ndarray, *others: Any) -> np.ndarray:
        filled = (np.resize(part, (self.size, *part.shape[1:])) for part in pieces(images, self.size))
        return np.concatenate([self.traced(*others, part) for part in filled])[: len(images)]


def embedder(learner: Learner) -> FixedBatches:
    return FixedBatches(lambda images: learner.embed(learner.start(), images), learner.settings.image_size)
