"""Times every method at large sizes: its step beside PyTorch's, its commands and the API. Writes benchmarks/sizes.md.

Usage: python benchmarks/sizes.py [--torch_python PYTHON] [METHOD ...]

The pictures are random crops of a photograph, since only their size matters.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data
from steps import HERE, KEEP_HEAP, command, ours, peer, torch_version
from tabulate import tabulate

import tfmeta
from tfmeta import process
from tfmeta.methods import METHODS

RECORD = HERE / "sizes.json"
WIDE = "84x84 colour, 64 filters"
_EPISODES = "--train=folder:classes --way=5 --query=3 --tasks=2"
_GROUPS = "--train=folder:groups --tasks=1 --batch_size=20"
_WIDE = "--image_size=84 --color --filters=64"
SIZES = {  # for few-shot methods, and for those of groups
    WIDE: (f"{_EPISODES} {_WIDE}", f"{_GROUPS} {_WIDE}"),
    "50 ways, 10 shots": ("--train=omniglot --way=50 --shot=10 --query=1 --tasks=1", None),
    "10 inner steps": (f"{_EPISODES} --inner_steps=10", f"{_GROUPS} --filters=32 --inner_steps=10"),
}
FOLDERS = {"classes/{}": (25, 8), "groups/{}/0": (5, 20), "groups/{}/1": (5, 20), "support/{}": (5, 10)}
IMAGES = 100


def write_pictures(home: Path) -> None:
    photo, random = Image.fromarray(data.coffee()), np.random.default_rng(0)
    for pattern, (folders, each) in (FOLDERS | {"images": (1, IMAGES)}).items():
        for folder in (home / pattern.format(number) for number in range(folders)):
            folder.mkdir(parents=True)
            for number, (left, top) in enumerate(random.integers(300, size=(each, 2)).tolist()):
                photo.crop((left, top, left + 96, top + 96)).save(folder / f"{number}.jpg")


def training(model: str, size: str, python: str, run: Path) -> dict[str, str]:
    flags = f"--model={model} {SIZES[size][METHODS[model].by_group]} --steps=5"
    flags += " --norm=transductive" * ("maml" in model)  # as PyTorch's batch norm is
    step = ours(flags, run)
    torch = peer(python, run, KEEP_HEAP)
    return {
        "method": model,
        "size": size,
        "tfmeta, ms": f"{step.milliseconds:.0f}",
        "PyTorch, ms": f"{torch:.0f} ({torch / step.milliseconds:.2f}x)",
        "first step done after, s": f"{step.first_event:.0f}",
        "peak memory, GB": f"{step.gigabytes:.1f}",
    }


def using(model: str, run: Path, api: Executor) -> dict[str, str]:
    by_group = METHODS[model].by_group
    given = f"--run_dir={run.name}" + " --support=support" * (not by_group)
    jobs = {
        "evaluate": f"--run_dir={run.name} --episodes=20 --streams=1",
        "predict": f"{given} --images=images",
        "export": f"{given} --out={model}.tflite",
    }
    costs = {f"`{name}`": "{:.0f} s, {:.1f} GB".format(*command(name, f, run.parent)) for name, f in jobs.items()}
    loading, predicting = api.submit(through_the_api, run).result()
    return {"method": model, **costs, "API: load and adapt": f"{loading:.1f} s", "API: predict": f"{predicting:.1f} s"}


def through_the_api(run: Path) -> tuple[float, float]:
    process.tune()
    process.load_tensorflow()
    began = time.perf_counter()
    classifier = tfmeta.load(run).adapt(run.parent / "support")
    adapted = time.perf_counter()
    classifier.predict(run.parent / "images")
    return adapted - began, time.perf_counter() - adapted


def measure(model: str, python: str, home: Path, api: Executor) -> dict[str, list[dict[str, str]]]:
    method, steps = METHODS[model], []
    for number, (size, flags) in enumerate(SIZES.items()):
        loops_in_training = method.has_inner_loop and model != "ttt"
        if method.trains and flags[method.by_group] and (loops_in_training or "inner" not in size):
            steps.append(training(model, size, python, home / f"{model}{number}"))
    if not method.trains:
        command("run", f"--model={model} {SIZES[WIDE][0]} --run_dir={model}0", home)
    return {"steps": steps, "commands": [using(model, home / f"{model}0", api)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument("--torch_python", default=sys.executable, help="an interpreter that has PyTorch")
    arguments = parser.parse_args()
    rows = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    # The API has a process of its own, because a command's peak memory starts at its parent's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as api:
        write_pictures(Path(scratch))
        for model in arguments.methods:
            rows[model] = measure(model, arguments.torch_python, Path(scratch), api)
            RECORD.write_text(json.dumps(rows, indent=1) + "\n")
    steps, commands = (
        tabulate([row for m in METHODS if m in rows for row in rows[m][part]], "keys", "github", disable_numparse=True)
        for part in ("steps", "commands")
    )
    RECORD.with_suffix(".md").write_text(
        f"{steps}\n\nOne run each on {os.cpu_count()} cores. PyTorch {torch_version(arguments.torch_python)} is in its "
        "fastest form, with its heap kept. A step has 2 episodes of 5 ways, 1 shot and 3 queries; or 1 episode of 50 "
        "ways, 10 shots and 1 query; or 1 group of 20 images. Other steps than the widest are at 28x28 with 32 "
        f"filters.\n\n{commands}\n\nAt {WIDE}. `evaluate` tests 20 episodes, or one group of 40 images and a stream. "
        f"The support set has 50 images in 5 classes, and {IMAGES} are labelled. Commands start TensorFlow too.\n"
    )


if __name__ == "__main__":
    main()
