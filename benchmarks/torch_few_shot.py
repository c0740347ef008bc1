"""The few-shot training steps in PyTorch. Each function takes a run's settings, and returns a network and its loss."""

from collections.abc import Callable
from types import SimpleNamespace as Settings

import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy, linear

Weights = dict[str, torch.Tensor]
Problem = tuple[nn.Module, Callable[[], torch.Tensor]]
Forward = Callable[[Weights, torch.Tensor], torch.Tensor]


def conv4(channels: int, filters: int, running_stats: bool) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs in (channels, filters, filters, filters):
        norm = nn.BatchNorm2d(filters, track_running_stats=running_stats)
        layers += [nn.Conv2d(inputs, filters, 3, padding=1, bias=False), norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten())


def random_images(s: Settings, count: int, layout: torch.memory_format) -> torch.Tensor:
    return torch.randn(count, s.channels, s.image_size, s.image_size).contiguous(memory_format=layout)


def descend(loss: Callable[[Weights], torch.Tensor], weights: Weights, rate: float, second_order: bool) -> Weights:
    slopes = torch.autograd.grad(loss(weights), list(weights.values()), create_graph=second_order)
    return {name: value - rate * slope for (name, value), slope in zip(weights.items(), slopes, strict=True)}


def protonet(s: Settings, layout: torch.memory_format) -> Problem:
    net, images = conv4(s.channels, s.filters, True), _episodes(s, layout)

    def loss() -> torch.Tensor:
        support, query = _sides(s, net(images))
        logits = -(torch.cdist(query, support.unflatten(1, (s.way, -1)).mean(2)) ** 2)
        return cross_entropy(logits.flatten(0, 1), _labels(s, s.query).repeat(s.tasks))

    return net, loss


def anil(s: Settings, layout: torch.memory_format) -> Problem:
    body, head, images = conv4(s.channels, s.filters, True), _head(s), _episodes(s, layout)
    solve = _solver(s, lambda w, x: linear(x, **w), lambda _: dict(head.named_parameters()), True)
    return nn.ModuleList([body, head]), lambda: solve(*_sides(s, body(images)))


def maml(s: Settings, layout: torch.memory_format, vectorized: bool = False) -> Problem:
    net, images = nn.Sequential(conv4(s.channels, s.filters, False), _head(s)), _episodes(s, layout)

    def first_weights(support: torch.Tensor) -> Weights:
        if s.model == "maml":
            return dict(net.named_parameters())
        prototypes = net[0](support).unflatten(0, (s.way, -1)).mean(1)
        return dict(net.named_parameters()) | {"1.weight": 2 * prototypes, "1.bias": -prototypes.square().sum(1)}

    solve = _solver(s, lambda w, x: functional_call(net, w, x), first_weights, vectorized)
    return net, lambda: solve(*_sides(s, images))


def _solver(s: Settings, forward: Forward, first_weights: Callable, vectorized: bool) -> Callable:
    """The tasks' mean query loss after the inner loop."""

    def task(support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
        def support_loss(weights: Weights) -> torch.Tensor:
            return cross_entropy(forward(weights, support), _labels(s, s.shot))

        weights = first_weights(support)
        for _ in range(s.inner_steps):
            if vectorized:
                weights = {n: weights[n] - s.inner_rate * slope for n, slope in grad(support_loss)(weights).items()}
            else:
                weights = descend(support_loss, weights, s.inner_rate, True)
        return cross_entropy(forward(weights, query), _labels(s, s.query))

    return lambda *sides: (vmap(task)(*sides) if vectorized else torch.stack([*map(task, *sides)])).mean()


def _head(s: Settings) -> nn.Module:
    return nn.Linear(s.filters * (s.image_size // 16) ** 2, s.way)


def _episodes(s: Settings, layout: torch.memory_format) -> torch.Tensor:
    return random_images(s, s.tasks * s.way * (s.shot + s.query), layout)


def _sides(s: Settings, examples: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return examples.unflatten(0, (s.tasks, -1)).split([s.way * s.shot, s.way * s.query], 1)


def _labels(s: Settings, each: int) -> torch.Tensor:
    return torch.arange(s.way).repeat_interleave(each)
