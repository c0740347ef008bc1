"""Times tfmeta's training steps beside PyTorch's, in one run, and updates their rows in benchmarks/steps.md.

Usage: python benchmarks/steps.py [--torch_python PYTHON] [--rounds N] [WORKLOAD ...]

Our side is `python -m tfmeta.run` on real data, with sampling and logging. Its step time is the median
over the intervals between its TensorBoard events, which leaves out compiling.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

HERE = Path(__file__).resolve().parent
RECORD = HERE / "steps.json"
INNER_LOOP = "--train=omniglot --way=5 --shot=1 --query=1 --tasks=32 --inner_steps=2"
GROUPS = "--train=rotated_mnist --tasks=6 --batch_size=50 --split=val"
WORKLOADS = {
    "protonet": "--model=protonet --train=omniglot --way=20 --shot=5 --query=15 --tasks=1 --steps=120",
    "anil": f"--model=anil {INNER_LOOP} --steps=120",
    "maml": f"--model=maml {INNER_LOOP} --norm=transductive --steps=30",
    "arm_cml": f"--model=arm_cml {GROUPS} --steps=20",
    **{model: f"--model={model} {GROUPS} --steps=4" for model in ("erm", "arm_bn", "arm_ll")},
}
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


class Finished(NamedTuple):
    seconds: float
    gigabytes: float  # at the process's peak


class Training(NamedTuple):
    milliseconds: float  # a step
    first_event: float  # seconds from the start of the command
    gigabytes: float


def command(name: str, flags: str, cwd: Path | str, **environment: str) -> Finished:
    began, arguments = time.perf_counter(), [sys.executable, "-m", f"tfmeta.{name}", *flags.split()]
    child = subprocess.Popen(arguments, cwd=cwd, env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"tfmeta.{name} {flags} failed")
    return Finished(time.perf_counter() - began, usage.ru_maxrss / 2**20)


def ours(flags: str, run: Path) -> Training:
    began = time.time()
    finished = command("run", f"--eval_every=0 --episodes=2 --run_dir={run.name} {flags}", run.parent)
    events = EventAccumulator(str(run / "tensorboard")).Reload().Tensors("train/loss")
    steps = np.diff([event.wall_time for event in events]) / np.diff([event.step for event in events])
    return Training(float(np.median(steps)) * 1e3, events[0].wall_time - began, finished.gigabytes)


def peer(python: str, run: Path, environment: dict[str, str]) -> float:
    """Milliseconds a step of PyTorch's fastest form, with the run's settings."""
    arguments = [python, HERE / "torch_peer.py", run / "config.json"]
    return min(json.loads(subprocess.check_output(arguments, env=os.environ | environment)).values())


def torch_version(python: str) -> str:
    return (
        subprocess.check_output([python, "-c", "import torch; print(torch.__version__)"], text=True)
        .strip()
        .split("+")[0]
    )


def measure(workload: str, python: str, rounds: int) -> dict[str, str]:
    """The sides take turns, so that a drifting machine affects them alike."""
    flags, times, few_shot = WORKLOADS[workload], [], GROUPS not in WORKLOADS[workload]
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as scratch:
            step, _, memory = ours(flags, run := Path(scratch, "run"))
            with_beta = ours(f"{flags} --beta=5e-5", Path(scratch, "beta")).milliseconds if few_shot else math.nan
            times.append((peer(python, run, {}), peer(python, run, KEEP_HEAP), step, memory, with_beta))
    torch, kept, step, memory, with_beta = map(statistics.median, zip(*times, strict=True))
    return {
        "step": workload,
        "tfmeta, ms": f"{step:.0f}",
        "PyTorch, ms": f"{torch:.0f} ({torch / step:.2f}x)",
        "PyTorch with its heap kept, ms": f"{kept:.0f} ({kept / step:.2f}x)",
        "tfmeta with `--beta`, ms": f"{with_beta:.0f} ({with_beta / step - 1:+.0%})" if few_shot else "",
        "tfmeta's peak memory, GB": f"{memory:.2f}",
        "rounds": str(rounds),
        "cores": str(os.cpu_count()),
        "PyTorch": torch_version(python),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--torch_python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for workload in arguments.workloads:
        rows[workload] = measure(workload, arguments.torch_python, arguments.rounds)
        RECORD.write_text(json.dumps(rows, indent=1) + "\n")
    table = tabulate([rows[name] for name in WORKLOADS if name in rows], "keys", "github", disable_numparse=True)
    print(table)
    RECORD.with_suffix(".md").write_text(f"{table}\n\nMedians over rounds. The sides of a row are timed in one run.\n")


if __name__ == "__main__":
    main()
