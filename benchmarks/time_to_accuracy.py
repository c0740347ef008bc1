"""Times training to 0.96 on Omniglot: flags/best_speed.cfg beside the plain recipe in PyTorch, in one run.

Usage: python benchmarks/time_to_accuracy.py PYTHON_WITH_TORCH

Both sides get the same training episodes and are tested on the same 500 test episodes. Neither is charged for
starting Python, loading data or testing. The result is a record of the table beyond_the_papers.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from steps import KEEP_HEAP

from tfmeta.data.release import default_data_dir
from tfmeta.engine.plan import plan_run
from tfmeta.experiments.catalog import records_in
from tfmeta.reporting.recipes import RACE_FILE
from tfmeta.run_folder import RunFolder, write_json

ROOT = Path(__file__).parent.parent
EPISODES, GOAL = 500, 0.96


def ours(folder: RunFolder) -> dict[str, float]:
    flags = [f"--flagfile={ROOT}/flags/best_speed.cfg", f"--episodes={EPISODES}", f"--run_dir={folder.path}"]
    subprocess.run([sys.executable, "-m", "tfmeta.run", *flags], check=True)
    accuracy = float(folder.read_tables()["metrics"]["accuracy"][0])
    if accuracy < GOAL:
        sys.exit(f"best_speed reached only {accuracy}")
    return {"tfmeta": json.loads(folder.training.read_text())["seconds"], "tfmeta_accuracy": accuracy}


def peer(python: str, file: Path) -> dict[str, float]:
    plan = plan_run({"train": ("omniglot",)}, default_data_dir())
    training = np.stack([plan.training.batch(step).images for step in range(plan.config.settings.steps)])
    np.savez(file, training=training, tests=plan.tests[0].data.images(plan.tests[0].positions(range(EPISODES))))
    command = [python, ROOT / "benchmarks/torch_recipe.py", file, str(GOAL)]
    return json.loads(subprocess.check_output(command, env=os.environ | KEEP_HEAP))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        race = ours(RunFolder(Path(scratch, "run"))) | peer(sys.argv[1], Path(scratch, "episodes.npz"))
    write_json(records_in(ROOT).root / RACE_FILE, race | {"cores": os.cpu_count(), "episodes": EPISODES, "seed": 0})
    print(race)
