"""The PyTorch side of time_to_accuracy.py: ProtoNet with tfmeta's default settings. Prints its figures as JSON.

Usage: torch_recipe.py EPISODES.npz GOAL
"""

import json
import math
import sys
import time

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_few_shot import conv4

WAY, TEST_WAY, RATE, TEST_EVERY = 40, 5, 0.01, 100


def solve(net: torch.nn.Module, images: np.ndarray, way: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits and labels of a 1-shot episode's queries."""
    features = net(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    return -(torch.cdist(features[way:], features[:way]) ** 2), torch.arange(way).repeat_interleave(
        len(images) // way - 1
    )


@torch.no_grad()
def accuracy(net: torch.nn.Module, episodes: np.ndarray) -> float:
    solved = [solve(net.eval(), images, TEST_WAY) for images in episodes]
    net.train()
    return float(np.mean([(logits.argmax(1) == labels).float().mean() for logits, labels in solved]))


if __name__ == "__main__":
    torch.manual_seed(0)
    training, tests = (np.load(sys.argv[1])[name] for name in ("training", "tests"))
    net, seconds, passed = conv4(1, 32, True).to(memory_format=torch.channels_last), 0.0, None
    optimizer = torch.optim.Adam(net.parameters())
    for step, images in enumerate(training, 1):
        began, done = time.perf_counter(), step / len(training)
        optimizer.param_groups[0]["lr"] = RATE * min(0.1 + 45 * done, (1 + math.cos(math.pi * done)) / 2)
        optimizer.zero_grad()
        cross_entropy(*solve(net, images, WAY)).backward()
        optimizer.step()
        seconds += time.perf_counter() - began
        if passed is None and not step % TEST_EVERY and accuracy(net, tests) >= float(sys.argv[2]):
            passed = seconds
    figures = {"pytorch": seconds, "pytorch_first_passes": passed, "pytorch_accuracy": accuracy(net, tests)}
    print(json.dumps(figures | {"pytorch_version": torch.__version__}))
