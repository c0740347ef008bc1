"""Times an example early and late in one long stream, at the default widths. Writes benchmarks/streams.md.

Usage: python benchmarks/streams.py
"""

import os
import resource
import time
from pathlib import Path

import loky
import numpy as np
from tabulate import tabulate

from tfmeta import process
from tfmeta.methods import build_learner, settings_for

EARLY, LATE, WINDOW = 10, 10_000, 100


def stream(model: str) -> dict[str, str]:
    process.tune()
    process.load_tensorflow()
    import tensorflow as tf

    learner = build_learner(settings_for(model=model, backbone="convnet_small", classes=10))
    fold, state, random = tf.function(learner.fold, autograph=False), learner.start_stream(), np.random.default_rng(0)
    row, times = {"model": model}, []
    for seen in range(1, LATE + WINDOW + 1):
        image, began = random.integers(0, 256, (1, 1, 28, 28, 1), np.uint8), time.perf_counter()
        state, logits = fold(state, image)
        logits.numpy()
        times.append(time.perf_counter() - began)
        if seen - WINDOW in (EARLY, LATE):
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            row[f"from example {seen - WINDOW:,}"] = f"{np.median(times[-WINDOW:]) * 1e3:.2f} ms, {memory:.0f} MB"
    return row


if __name__ == "__main__":
    rows = []
    for name in ("arm_cml", "arm_bn", "arm_ll"):
        with loky.ProcessPoolExecutor(1) as fresh:  # so that each has its own peak
            rows.append(fresh.submit(stream, name).result())
    note = (
        f"The median time of {WINDOW} examples, and the process's peak memory. convnet_small, {os.cpu_count()} cores."
    )
    report = f"{tabulate(rows, 'keys', 'github')}\n\n{note}\n"
    print(report)
    Path(__file__).with_suffix(".md").write_text(report)
