"""Kills a run at random moments, and checks that the same command always ends with an unbroken run's figures.

Usage: python benchmarks/kills.py [KILLS]

Most kills come while a file is being written: the cache, a checkpoint, the model or a record. Exits with 1 on a fault.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FLAGS = "--way=5 --filters=4 --steps=300 --eval_every=5 --val_episodes=5 --episodes=50 --dropout=0.1 --run_dir=run"
# Each kill waits for the writer of one of these, or for no file. They are in the order in which a run writes them.
TARGETS = [
    "*.pictures.npz",
    "config.json",
    "checkpoint.npz",
    None,
    "history.csv",
    "training.json",
    "model.keras",
    "metrics.csv",
]
SHARES = [2, 1, 7, 6, 1, 1, 1, 1]


def start(home: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "tfmeta.run", *FLAGS.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=home, env=os.environ | {"XDG_CACHE_HOME": str(home / "cache")}, **quiet)


def kill(home: Path, target: str | None, chance: random.Random) -> str:
    def writers() -> set[Path]:
        try:
            folders = [home / "run", home / "cache/tfmeta"]
            return {file for folder in folders for file in folder.glob(f".partial-*/{target or 'checkpoint.npz'}")}
        except FileNotFoundError:
            return set()

    stale, child = writers(), start(home)
    while child.poll() is None and not writers() - stale:
        time.sleep(0.0001)
    time.sleep(chance.uniform(0, 0.0005 if target else 0.1))
    child.kill()
    return "killed" if child.wait() < 0 else "it finished first"


if __name__ == "__main__":
    kills, chance = int(sys.argv[1]) if sys.argv[1:] else sum(SHARES), random.Random(0)
    with tempfile.TemporaryDirectory() as unbroken, tempfile.TemporaryDirectory() as broken:
        assert start(Path(unbroken)).wait() == 0
        for target in sorted(chance.sample(TARGETS, kills, counts=SHARES), key=TARGETS.index):
            print(f"{target or 'Between writes'}: {kill(Path(broken), target, chance)}", flush=True)
        assert start(Path(broken)).wait() == 0
        for name in ("metrics.csv", "history.csv"):
            assert Path(broken, "run", name).read_text() == Path(unbroken, "run", name).read_text(), name
        assert not list(Path(broken, "run").glob(".partial-*"))
    print("The figures are those of the unbroken run.")
