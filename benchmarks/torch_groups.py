"""ARM's training steps, and its baselines', in PyTorch. The functions are like those of torch_few_shot.py."""

import functools
from collections.abc import Callable

import torch
from torch import nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy
from torch_few_shot import Problem, Settings, Weights, descend, random_images


def erm(s: Settings, layout: torch.memory_format) -> Problem:
    net = _predictor(s)
    return net, _mean_loss(s, net, layout)


def drnn(s: Settings, layout: torch.memory_format) -> Problem:
    net, (images, labels), log_weights = _predictor(s), _examples(s, layout), torch.zeros(s.tasks)

    def loss() -> torch.Tensor:
        by_group = cross_entropy(net(images), labels, reduction="none").view(s.tasks, -1).mean(1)
        return log_weights.add_(s.robust_rate * by_group.detach()).softmax(0) @ by_group

    return net, loss


def arm_cml(s: Settings, layout: torch.memory_format) -> Problem:
    filters, predict = s.filters // 2, _predictor(s, s.context_channels)
    last = nn.Conv2d(filters, s.context_channels, 5, padding=2)
    context = nn.Sequential(_block(s.channels, filters, 2), _block(filters, filters, 2), last)

    def logits(images: torch.Tensor) -> torch.Tensor:
        means = context(images).unflatten(0, (s.tasks, -1)).mean(1).repeat_interleave(s.batch_size, 0)
        return predict(torch.cat([images, means], 1))

    return nn.ModuleList([context, predict]), _mean_loss(s, logits, layout)


def arm_bn(s: Settings, layout: torch.memory_format) -> Problem:
    net = _predictor(s)
    return net, _mean_loss(s, lambda images: torch.cat([*map(net, images.split(s.batch_size))]), layout)


def arm_ll(s: Settings, layout: torch.memory_format) -> Problem:
    net, hidden = _predictor(s), [layer for n in (s.classes, 32, 32) for layer in (nn.Linear(n, 32), nn.ReLU())]
    loss_net = nn.Sequential(*hidden, nn.Linear(32, 1))

    def adapted(group: torch.Tensor) -> torch.Tensor:
        weights = dict(net.named_parameters())
        for _ in range(s.inner_steps):
            weights = descend(lambda w: loss_net(functional_call(net, w, group)).norm(), weights, s.inner_rate, True)
        return functional_call(net, weights, group)

    loss = _mean_loss(s, lambda images: torch.cat([*map(adapted, images.split(s.batch_size))]), layout)
    return nn.ModuleList([net, loss_net]), loss


def ttt(s: Settings, layout: torch.memory_format) -> Problem:
    net, turn_head, (images, labels) = _predictor(s), _head(s, 4), _examples(s, layout)
    turned = torch.cat([images[::4].rot90(turns, (2, 3)) for turns in range(4)]).contiguous(memory_format=layout)
    turns = torch.arange(4).repeat_interleave(len(turned) // 4)
    both = nn.ModuleList([net, turn_head])
    return both, lambda: cross_entropy(net(images), labels) + cross_entropy(turn_head(net[0](turned)), turns)


def qfedavg(s: Settings, layout: torch.memory_format) -> Problem:
    net, (images, labels) = _predictor(s), _examples(s, layout)

    def loss_of(rows: slice, weights: Weights) -> torch.Tensor:
        return cross_entropy(functional_call(net, weights, images[rows]), labels[rows])

    def loss() -> torch.Tensor:
        """Its gradient is the server's step."""
        start, total, lipschitz = dict(net.named_parameters()), 0, 0
        for first in range(0, len(images), s.batch_size):
            local = start
            for step in range(s.inner_steps):
                rows = slice(first + step, first + s.batch_size, s.inner_steps)
                local = descend(functools.partial(loss_of, rows), local, s.inner_rate, False)
            with torch.no_grad():
                own = loss_of(slice(first, first + s.batch_size), start)
                change = {name: (start[name] - local[name]) / s.inner_rate for name in start}
            lipschitz += own**s.q * (s.q / own * sum(c.square().sum() for c in change.values()) + 1 / s.inner_rate)
            total += own**s.q * sum((start[name] * change[name]).sum() for name in start)
        return total / lipschitz

    return net, loss


def _block(inputs: int, outputs: int, padding: int) -> nn.Module:
    norm = nn.BatchNorm2d(outputs, track_running_stats=False)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 5, padding=padding, bias=False), norm, nn.ReLU())


def _predictor(s: Settings, context_channels: int = 0) -> nn.Sequential:
    layers: list[nn.Module] = []
    padded = 2 * (s.backbone == "convnet")
    for index in range(padded + 2):
        layers.append(_block(s.filters if index else s.channels + context_channels, s.filters, 2 * (index < padded)))
        layers += [nn.MaxPool2d(2)] * (index >= padded)
    return nn.Sequential(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), _head(s, s.classes))


def _head(s: Settings, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(s.filters, 200), nn.ReLU(), nn.Linear(200, outputs))


def _examples(s: Settings, layout: torch.memory_format) -> tuple[torch.Tensor, torch.Tensor]:
    count = s.tasks * s.batch_size
    return random_images(s, count, layout), torch.randint(s.classes, (count,))


def _mean_loss(s: Settings, logits: Callable[[torch.Tensor], torch.Tensor], layout: torch.memory_format) -> Callable:
    images, labels = _examples(s, layout)
    return lambda: cross_entropy(logits(images), labels)
