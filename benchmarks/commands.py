"""Measures start-up, a large folder, testing and memory, and writes benchmarks/commands.md.

Usage: python benchmarks/commands.py
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from steps import HERE, Finished, command
from tabulate import tabulate

from tfmeta import process

CLASSES, EACH = 10_000, 20


def run(flags: str) -> Finished:
    with tempfile.TemporaryDirectory() as folder:
        return command("run", flags, folder)


def large_folder() -> list[tuple[str, Finished]]:
    """Each picture is noise about its class's pattern."""
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for label in range(CLASSES):
            (folder := Path(scratch, "large", f"{label:05}")).mkdir(parents=True)
            pattern = random.integers(200, size=(4, 4, 3)).repeat(8, 0).repeat(8, 1)
            for number, image in enumerate(np.uint8(pattern + random.integers(56, size=(EACH, 32, 32, 1)))):
                Image.fromarray(image).save(folder / f"{number}.jpg")
        train = "--train=folder:large --steps=100 --eval_every=0"
        jobs = [
            ("run", f"{train} --run_dir=first", ", filling the cache"),
            ("run", f"{train} --run_dir=second", ""),
            ("evaluate", "--run_dir=first --test_way=1000 --episodes=20", ""),
            ("predict", "--support=large --images=large/00000", ""),
        ]
        cache = {"XDG_CACHE_HOME": f"{scratch}/cache"}
        return [(f"`{name} {flags}`{remark}", command(name, flags, scratch, **cache)) for name, flags, remark in jobs]


def records() -> list[tuple[str, Finished]]:
    sweep = "--steps=20 --eval_every=0 --episodes=20 --grid=seed=0,1,2,3"
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(HERE.parent / "results/records", Path(scratch, "results/records"))
        jobs = [("report", "--out=."), ("reproduce", "omniglot_benchmark --out=."), ("sweep", sweep)]
        return [(f"`{name} {flags}`", command(name, flags, scratch)) for name, flags in jobs]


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
    runs = ["--help", "--steps=1 --episodes=2", "--train=omniglot,traffic", f"{maml} --tasks=4", f"{maml} --tasks=256"]
    finished = [(f"`run {flags}`", run(flags)) for flags in runs] + large_folder() + records()
    rows = [(job, "{:.1f} s, {:.2f} GB".format(*cost)) for job, cost in finished]
    table = tabulate(rows + testing(), ["job", "time, peak memory"], "github")
    report = (
        f"{table}\n\nOne run each on {os.cpu_count()} cores, from the start of the command, with the image cache "
        f"filled unless it says so. `large` holds {CLASSES * EACH:,} JPEG files of 32x32 in {CLASSES:,} class folders. "
        "`report` and `reproduce` have the committed records. The memory of `sweep` and `reproduce` is that of their "
        "largest process.\n"
    )
    print(report)
    Path(__file__).with_suffix(".md").write_text(report)


if __name__ == "__main__":
    main()
