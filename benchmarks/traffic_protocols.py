"""How much the unknowns of the paper's traffic test can move a score. Writes benchmarks/traffic_protocols.md.

Usage: python benchmarks/traffic_protocols.py FLAGFILE...

Each flagfile's model, which must not train on traffic, is trained under runs/ unless it is there already.
"""

import functools
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from tfmeta import cli, process
from tfmeta.data.episodes import Episode, EpisodeSampler
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape
from tfmeta.data.release import default_data_dir
from tfmeta.data.shifts import shifted
from tfmeta.data.traffic import load_traffic
from tfmeta.engine.jobs import complete_run, evaluator_of, load_learner
from tfmeta.engine.plan import plan_run
from tfmeta.run_folder import RunFolder, default_name

EPISODES, DRAWS = 1000, 20


def scores(flagfile: str) -> dict[str, str]:
    plan = plan_run(cli.read_settings([f"--flagfile={flagfile}"]), default_data_dir())
    run, settings = RunFolder(Path("runs") / default_name(plan.config)), plan.config.settings
    complete_run(plan, run)
    evaluator = evaluator_of(load_learner(run, settings))

    def accuracy(data: ImageSet, zoom: float = 1) -> float:
        sampler = EpisodeSampler(data, Episode(5, 1, 5), settings.seed, "test")
        warp = functools.partial(shifted, shift="scale", level=zoom) if zoom != 1 else None
        return evaluator.accuracies(sampler, EPISODES, warp)[:, -1].mean()

    signs = load_traffic(default_data_dir(), Shape(settings.image_size, settings.color))
    test, labels, random = signs.split("test"), signs.index["label"], np.random.default_rng(0)
    choices = [random.choice(labels.unique(), test.counts()["classes"], replace=False) for _ in range(DRAWS)]
    drawn = [accuracy(signs.where(labels.isin(choice))) for choice in choices]
    without_tracks = test.with_index(test.index.assign(source=test.index["digest"]))
    return {
        "flagfile": Path(flagfile).stem,
        "our test": f"{accuracy(test):.3f}",
        "one track on both sides": f"{accuracy(without_tracks):.3f}",
        "borders cut (scale 1.25)": f"{accuracy(test, 1.25):.3f}",
        f"{DRAWS} random class splits": f"{min(drawn):.3f} to {max(drawn):.3f}",
    }


if __name__ == "__main__":
    process.tune()
    table = tabulate(list(map(scores, sys.argv[1:])), "keys", "github", disable_numparse=True)
    print(table)
    note = f"Accuracy on traffic, 5-way 1-shot, seed 0, {EPISODES:,} episodes a figure."
    Path(__file__).with_suffix(".md").write_text(f"{table}\n\n{note}\n")
