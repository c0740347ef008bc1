"""Times a run's training step in PyTorch. Prints the median milliseconds of each form, as JSON.

Usage: torch_peer.py RUN/config.json

The images are fixed random tensors, so sampling and logging cost PyTorch nothing here.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torch_few_shot
import torch_groups
from torch_few_shot import Problem, Settings

LAYOUTS = {"default": torch.contiguous_format, "channels_last": torch.channels_last}
SECONDS = 1.5  # for each form, after one step to warm up


def milliseconds(problem: Problem, layout: torch.memory_format) -> float:
    net, loss = problem
    optimizer, times = torch.optim.Adam(net.to(memory_format=layout).parameters()), []
    while sum(times[1:]) < SECONDS:
        began = time.perf_counter()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:]) * 1e3


if __name__ == "__main__":
    s = Settings(**json.loads(Path(sys.argv[1]).read_text())["settings"])
    s.channels = 3 if s.color else 1
    build = (vars(torch_few_shot) | vars(torch_groups))[s.model.replace("protomaml", "maml")]
    forms = {name: milliseconds(build(s, layout), layout) for name, layout in LAYOUTS.items()}
    if build is torch_few_shot.maml:
        forms["vmap"] = milliseconds(build(s, LAYOUTS["default"], vectorized=True), LAYOUTS["default"])
    print(json.dumps(forms))
