"""A user's own sweep: a run for each combination of some flags' values."""

import csv
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfmeta import cli
from tfmeta.engine.jobs import complete_run
from tfmeta.engine.plan import plan_run
from tfmeta.errors import InputError, unknown_name
from tfmeta.experiments import pools
from tfmeta.run_folder import RunFolder, default_name
from tfmeta.settings import FLAGS

MAX_RUNS = 10_000


def points_of(axes: Sequence[str]) -> dict[str, dict[str, Any]]:
    """From axes such as `seed=0,1`, the settings of each combination, by its flags."""
    choices: dict[str, dict[str, dict[str, Any]]] = {}
    for axis in axes:
        name, _, listed = axis.lstrip("-").partition("=")
        if name not in FLAGS:
            raise unknown_name("flag in --grid", name, FLAGS)
        flags = [f"--{name}={value.strip()}" for value in next(csv.reader([listed], skipinitialspace=True), [])]
        if not flags:
            raise InputError(f"--grid={axis} has no values. Write it as --grid={name}=A,B.")
        choices.setdefault(name, {}).update({flag: cli.read_settings([flag]) for flag in flags})
    if (count := math.prod(map(len, choices.values()))) > MAX_RUNS:
        raise InputError(f"The grid has {count:,} points; the limit is {MAX_RUNS:,}.")
    return {
        " ".join(flags): {name: choices[name][flag][name] for name, flag in zip(choices, flags, strict=True)}
        for flags in itertools.product(*choices.values())
    }


def run_grid(
    points: Mapping[str, Mapping[str, Any]], root: Path, data_dir: Path, workers: int | None, ray: str | None
) -> tuple[list[RunFolder], dict[str, str]]:
    """The finished runs in the grid's order, and the cause of each failure."""
    shows_progress = not ray and workers in (None, 1)
    works = {
        name: functools.partial(_complete, given, root, data_dir, shows_progress) for name, given in points.items()
    }
    outcomes, failures = pools.run_all(works, workers, ray)
    return [RunFolder(Path(outcomes[name])) for name in points if name in outcomes], failures


def _complete(given: Mapping[str, Any], root: Path, data_dir: Path, show_progress: bool) -> str:
    plan = plan_run(given, data_dir)
    folder = RunFolder(root / default_name(plan.config))
    complete_run(plan, folder, show_progress, wait=True)
    return str(folder.path)
