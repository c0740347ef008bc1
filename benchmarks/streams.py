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

EARLY, LATE, REPEATS = 10, 10_000, 100


def stream(model: str) -> dict[str, str]:
    process.tune()
    process.load_tensorflow()
    import tensorflow as tf

    learner = build_learner(settings_for(model=model, backbone="convnet_small", classes=10))
    fold, state, random = tf.function(learner.fold, autograph=False), learner.start_stream(), np.random.default_rng(0)
    states, memory = {}, {}
    for seen in range(1, LATE + 1):
        image = random.integers(0, 256, (1, 1, 28, 28, 1), np.uint8)
        state, _ = fold(state, image)
        if seen in (EARLY, LATE):
            states[seen], memory[seen] = state, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    times: dict[int, list[float]] = {seen: [] for seen in states}
    for seen in [EARLY, LATE] * REPEATS:  # in turns, so that a drifting machine affects both alike
        began = time.perf_counter()
        fold(states[seen], image)[1].numpy()
        times[seen].append(time.perf_counter() - began)
    cells = {f"after {n:,} examples": f"{np.median(times[n]) * 1e3:.2f} ms, {memory[n]:.0f} MB" for n in states}
    return {"model": model} | cells


if __name__ == "__main__":
    rows = []
    for name in ("arm_cml", "arm_bn", "arm_ll"):
        with loky.ProcessPoolExecutor(1) as fresh:  # so that each has its own peak
            rows.append(fresh.submit(stream, name).result())
    note = (
        f"The next example's median time over {REPEATS} tries, and peak memory. convnet_small, {os.cpu_count()} cores."
    )
    report = f"{tabulate(rows, 'keys', 'github')}\n\n{note}\n"
    print(report)
    Path(__file__).with_suffix(".md").write_text(report)
