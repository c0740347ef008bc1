"""Measures start-up, testing and memory, and writes benchmarks/commands.md.

Usage: python benchmarks/commands.py
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tabulate import tabulate

from tfmeta import process


def run(flags: str) -> tuple[float, float]:
    """Seconds and peak GB of `python -m tfmeta.run`."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [sys.executable, "-m", "tfmeta.run", f"--run_dir={folder}", *flags.split()]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"tfmeta.run {flags} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


def seconds(work: Callable[[], object]) -> float:
    """The second call's, once everything is compiled."""
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def testing() -> list[tuple[str, str]]:
    process.tune()
    from tfmeta.data.release import default_data_dir
    from tfmeta.engine.jobs import build_evaluator
    from tfmeta.engine.plan import plan_run

    plan = plan_run({"train": ("omniglot",)}, default_data_dir())
    evaluator, (sampler,) = build_evaluator(plan.config.settings), plan.tests
    count = len(sampler.data.index)
    embedding = seconds(lambda: evaluator.embed(sampler.data, np.arange(count)))
    episodes = seconds(lambda: evaluator.accuracies(sampler, 10_000))
    return [
        (f"Embedding Omniglot's {count:,} test images once", f"{embedding:.2f} s"),
        ("10,000 ProtoNet episodes on them, embedding included", f"{episodes:.2f} s"),
    ]


def main() -> None:
    maml = "--model=maml --steps=2 --eval_every=0 --episodes=2"
    commands = ["--help", "", "--train=omniglot,traffic --steps=250", "--train=omniglot,traffic"]
    commands += [f"{maml} --tasks=4", f"{maml} --tasks=256"]
    rows = [(f"`{f'tfmeta.run {flags}'.strip()}`", "{:.1f} s, {:.2f} GB".format(*run(flags))) for flags in commands]
    table = tabulate(rows + testing(), ["job", "time, peak memory"], "github")
    report = f"{table}\n\nOne run each on {os.cpu_count()} cores, with the image cache filled.\n"
    print(report)
    Path(__file__).with_suffix(".md").write_text(report)


if __name__ == "__main__":
    main()
