"""Gradient descent on tensors. Nothing is assigned, so an outer tape sees through it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

Nest = Any
Loss = Callable[[Nest], tf.Tensor]


def descend(loss: Loss, weights: Nest, rates: Nest, steps: int, first_order: bool = False) -> Nest:
    """Takes `steps` of w <- w - rate * dloss/dw, with one rate per tensor.

    With `first_order`, an outer gradient treats dloss/dw as a constant.
    """
    for _ in range(steps):
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            value = loss(weights)
        gradients = tape.gradient(value, weights)
        if first_order:
            gradients = tf.nest.map_structure(tf.stop_gradient, gradients)
        weights = tf.nest.map_structure(lambda w, rate, g: w - rate * g, weights, rates, gradients)
    return weights


def watch_steps(
    step: Callable[[Nest], Nest], weights: Nest, steps: int, observe: Callable[[Nest], tf.Tensor]
) -> tf.Tensor:
    """Stacks `observe(weights)` before the first step and after each.

    It is a loop in the graph, so compile time and memory do not grow with `steps`.
    """

    def advance(count: tf.Tensor, weights: Nest, seen: tf.Tensor) -> tuple[tf.Tensor, Nest, tf.Tensor]:
        weights = step(weights)
        return count + 1, weights, tf.concat([seen[1:], observe(weights)[None]], 0)

    start = (tf.constant(0), weights, tf.stack([observe(weights)] * (steps + 1)))
    return tf.while_loop(lambda count, *_: count < steps, advance, start)[2]
