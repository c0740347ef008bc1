"""The PyTorch side of benchmarks/steps.py. Prints the median milliseconds a step of each form, as JSON.

Usage: torch_peer.py protonet|anil|maml|arm_cml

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


def arm_cml(layout: torch.memory_format) -> Step:
    """6 groups of 50 images, with the appendix's networks for rotated MNIST."""

    def block(inputs: int, outputs: int, padding: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 5, padding=padding), nn.BatchNorm2d(outputs), nn.ReLU())

    context = nn.Sequential(block(1, 64, 2), block(64, 64, 2), nn.Conv2d(64, 12, 5, padding=2))
    trunk = [block(13, 128, 0), nn.MaxPool2d(2), block(128, 128, 0), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)]
    predict = nn.Sequential(*trunk, nn.Flatten(), nn.Linear(128, 200), nn.ReLU(), nn.Linear(200, 10))
    net = nn.ModuleList([context, predict]).to(memory_format=layout)
    images, labels = torch.randn(300, 1, 28, 28).contiguous(memory_format=layout), torch.randint(10, (300,))

    def loss() -> torch.Tensor:
        means = context(images).reshape(6, 50, 12, 28, 28).mean(1).repeat_interleave(50, 0)
        return cross_entropy(predict(torch.cat([images, means], 1)), labels)

    return adam_step(net, loss)


def milliseconds(step: Step) -> float:
    step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 4:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


if __name__ == "__main__":
    if sys.argv[1] == "maml":
        forms = {"vmap": maml()}
    else:
        build = {"protonet": protonet, "anil": anil, "arm_cml": arm_cml}[sys.argv[1]]
        forms = {name: build(layout) for name, layout in LAYOUTS.items()}
    print(json.dumps({name: milliseconds(step) for name, step in forms.items()}))
