"""The PyTorch side of benchmarks/steps.py. Prints the median milliseconds a step of each form, as JSON.

Usage: torch_peer.py protonet|anil|maml|erm|arm_cml|arm_bn|arm_ll

The images are fixed random tensors, so sampling and logging cost PyTorch nothing here.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy, linear

Step = Callable[[], None]
Weights = dict[str, torch.Tensor]
LAYOUTS = {"default": torch.contiguous_format, "channels_last": torch.channels_last}
TASKS, WAY, INNER_STEPS, INNER_RATE = 32, 5, 2, 0.4


def conv4(running_stats: bool, layout: torch.memory_format = torch.contiguous_format) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (1, 32, 32, 32):
        norm = nn.BatchNorm2d(32, track_running_stats=running_stats)
        layers += [nn.Conv2d(channels, 32, 3, padding=1, bias=False), norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten()).to(memory_format=layout)


def adam_step(net: nn.Module, loss: Callable[[], torch.Tensor]) -> Step:
    optimizer = torch.optim.Adam(net.parameters())

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def adapted_loss(forward: Callable, weights: Weights, support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """The mean query loss after the inner loop, vectorized over tasks."""

    def loss(weights: Weights, x: torch.Tensor) -> torch.Tensor:
        return cross_entropy(forward(weights, x), torch.arange(WAY))

    def task(weights: Weights, support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
        for _ in range(INNER_STEPS):
            gradient = grad(loss)(weights, support)
            weights = {name: value - INNER_RATE * gradient[name] for name, value in weights.items()}
        return loss(weights, query)

    return vmap(task, (None, 0, 0))(weights, support, query).mean()


def protonet(layout: torch.memory_format) -> Step:
    net, labels = conv4(True, layout), torch.arange(20).repeat_interleave(15)
    images = torch.randn(400, 1, 28, 28).contiguous(memory_format=layout)

    def loss() -> torch.Tensor:
        z = net(images).view(20, 20, -1)
        return cross_entropy(-(torch.cdist(z[:, 5:].reshape(300, -1), z[:, :5].mean(1)) ** 2), labels)

    return adam_step(net, loss)


def anil(layout: torch.memory_format) -> Step:
    body, head = conv4(True, layout), nn.Linear(32, WAY)
    images = torch.randn(2 * TASKS * WAY, 1, 28, 28).contiguous(memory_format=layout)

    def loss() -> torch.Tensor:
        features = body(images).view(2, TASKS, WAY, -1)
        return adapted_loss(lambda w, x: linear(x, **w), dict(head.named_parameters()), *features)

    return adam_step(nn.ModuleList([body, head]), loss)


def maml() -> Step:
    net, images = nn.Sequential(conv4(False), nn.Linear(32, WAY)), torch.randn(2, TASKS, WAY, 1, 28, 28)
    weights = dict(net.named_parameters())
    return adam_step(net, lambda: adapted_loss(lambda w, x: functional_call(net, w, x), weights, *images))


def block(inputs: int, outputs: int, padding: int, running_stats: bool = True) -> nn.Module:
    norm = nn.BatchNorm2d(outputs, track_running_stats=running_stats)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 5, padding=padding, bias=False), norm, nn.ReLU())


def predictor(channels: int, padded: int, running_stats: bool = True) -> nn.Module:
    """The appendix's prediction network for rotated MNIST."""
    layers: list[nn.Module] = []
    for index in range(padded + 2):
        layers.append(block(128 if index else channels, 128, 2 * (index < padded), running_stats))
        layers += [nn.MaxPool2d(2)] * (index >= padded)
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 200), nn.ReLU(), nn.Linear(200, 10)]
    return nn.Sequential(*layers, *head)


def on_groups(net: nn.Module, logits: Callable[[torch.Tensor], torch.Tensor], layout: torch.memory_format) -> Step:
    """A step on 6 groups of 50 images."""
    images, labels = torch.randn(300, 1, 28, 28).contiguous(memory_format=layout), torch.randint(10, (300,))
    return adam_step(net.to(memory_format=layout), lambda: cross_entropy(logits(images), labels))


def erm(layout: torch.memory_format) -> Step:
    net = predictor(1, 2)
    return on_groups(net, net, layout)


def arm_cml(layout: torch.memory_format) -> Step:
    context = nn.Sequential(block(1, 64, 2), block(64, 64, 2), nn.Conv2d(64, 12, 5, padding=2))
    predict = predictor(13, 0)

    def logits(images: torch.Tensor) -> torch.Tensor:
        means = context(images).reshape(6, 50, 12, 28, 28).mean(1).repeat_interleave(50, 0)
        return predict(torch.cat([images, means], 1))

    return on_groups(nn.ModuleList([context, predict]), logits, layout)


def arm_bn(layout: torch.memory_format) -> Step:
    net = predictor(1, 2, running_stats=False)
    return on_groups(net, lambda images: torch.cat([net(group) for group in images.split(50)]), layout)


def arm_ll(layout: torch.memory_format) -> Step:
    net = predictor(1, 2, running_stats=False)
    hidden = [layer for inputs in (10, 32, 32) for layer in (nn.Linear(inputs, 32), nn.ReLU())]
    loss_net = nn.Sequential(*hidden, nn.Linear(32, 1))

    def adapted(group: torch.Tensor) -> torch.Tensor:
        weights = dict(net.named_parameters())
        slopes = torch.autograd.grad(loss_net(net(group)).norm(), list(weights.values()), create_graph=True)
        stepped = {name: value - 0.1 * slope for (name, value), slope in zip(weights.items(), slopes, strict=True)}
        return functional_call(net, stepped, group)

    both = nn.ModuleList([net, loss_net])
    return on_groups(both, lambda images: torch.cat([adapted(group) for group in images.split(50)]), layout)


def milliseconds(step: Step) -> float:
    step()
    times: list[float] = []
    while sum(times) < 3:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


if __name__ == "__main__":
    if sys.argv[1] == "maml":
        forms = {"vmap": maml()}
    else:
        build = {step.__name__: step for step in (protonet, anil, erm, arm_cml, arm_bn, arm_ll)}[sys.argv[1]]
        forms = {name: build(layout) for name, layout in LAYOUTS.items()}
    print(json.dumps({name: milliseconds(step) for name, step in forms.items()}))
