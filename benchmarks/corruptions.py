"""Times making CIFAR-10-C's training images beside imagecorruptions-imaug. Writes benchmarks/corruptions.md.

Usage: python benchmarks/corruptions.py

Both sides get the same images, corruptions and severities. The peer has only the 224-pixel constants, and no workers.
"""

import importlib.metadata
import os
import time
from collections.abc import Callable
from pathlib import Path

import imagecorruptions
import numpy as np
from tabulate import tabulate

from tfmeta.data import cifar10, corrupted, corruptions
from tfmeta.data.release import default_data_dir

PER_GROUP = 1000


def seconds(corrupt: Callable[[np.ndarray, str, int], object], images: np.ndarray) -> float:
    for name in dict(corrupted.GROUPS["train"]):  # imports and compiling are not timed
        corrupt(images[:1], name, 1)
    began = time.perf_counter()
    for name, severity in corrupted.GROUPS["train"]:
        corrupt(images, name, severity)
    return time.perf_counter() - began


def main() -> None:
    images = cifar10.load_clean(default_data_dir()).split("train").images(np.arange(PER_GROUP))
    peer = f"imagecorruptions-imaug {importlib.metadata.version('imagecorruptions-imaug')}"
    sides = {
        peer: lambda images, name, severity: [imagecorruptions.corrupt(image, severity, name) for image in images],
        "tfmeta, 1 worker": lambda *arguments: corruptions.corrupt(*arguments, [0], workers=1),
        f"tfmeta, {os.cpu_count()} workers": lambda *arguments: corruptions.corrupt(*arguments, [0]),
    }
    times = {side: seconds(corrupt, images) for side, corrupt in sides.items()}
    rows = [(side, f"{spent:.1f}", f"{times[peer] / spent:.1f}x") for side, spent in times.items()]
    table = tabulate(rows, ["generator", "seconds", "speed"], "github", disable_numparse=True)
    report = (
        f"{table}\n\n{PER_GROUP * len(corrupted.GROUPS['train']):,} images, in one run on {os.cpu_count()} cores.\n"
    )
    print(report)
    Path(__file__).with_suffix(".md").write_text(report)


if __name__ == "__main__":
    main()
