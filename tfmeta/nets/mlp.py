"""Fully connected layers with ReLU between them."""

import itertools
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf


def initial_weights(random: np.random.Generator, shape: Sequence[int], fan_in: int) -> tf.Tensor:
    """PyTorch's default, with which the published ARM results were trained."""
    return tf.constant(random.uniform(-1, 1, shape) / np.sqrt(fan_in), tf.float32)


class MLP(keras.layers.Layer):
    def __init__(self, sizes: Sequence[int], random: np.random.Generator) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(sizes))
        self.kernels = [keras.Variable(initial_weights(random, (a, b), a), name="kernel") for a, b in pairs]
        self.biases = [keras.Variable(initial_weights(random, (b,), a), name="bias") for a, b in pairs]
        self.built = True

    def draw(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        return [
            (tf.convert_to_tensor(k), tf.convert_to_tensor(b)) for k, b in zip(self.kernels, self.biases, strict=True)
        ]

    @staticmethod
    def apply(weights: Sequence[tuple[tf.Tensor, tf.Tensor]], x: tf.Tensor) -> tf.Tensor:
        for index, (kernel, bias) in enumerate(weights):
            x = (tf.nn.relu(x) if index else x) @ kernel + bias
        return x
