"""Running what experiments still lack. A run with a matching record is skipped, and a broken one resumed."""

import functools
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfmeta import cli
from tfmeta.atomic import replacing
from tfmeta.engine.jobs import complete_run, evaluate_run
from tfmeta.engine.plan import plan_run
from tfmeta.experiments import pools
from tfmeta.experiments.catalog import EXPERIMENTS, Experiment, Retests, records_in
from tfmeta.methods import METHODS, images_per_step, settings_for
from tfmeta.reporting.records import Row
from tfmeta.run_folder import RunFolder, default_name, write_csv

_PACKAGE = Path(__file__).parent.parent
FLAGS_DIR = _PACKAGE / "flags" if (_PACKAGE / "flags").is_dir() else _PACKAGE.parent / "flags"
QUICK_DATA = ("glyphs",)
# One episode shape for all rows, so that most rows share a run.
_QUICK = {"train": QUICK_DATA, "test": QUICK_DATA, "steps": 10, "eval_every": 5, "val_episodes": 10, "episodes": 10}
_QUICK |= {"way": 5, "shot": 1, "query": 1, "test_way": 5, "test_shot": 1, "test_query": 1, "tasks": 2, "pool": 0}
_QUICK |= {"filters": 8, "inner_steps": 1, "streams": 1, "photos": ()}
_QUICK_GROUPS = {"backbone": "convnet_small", "learning_rate": 0.02, "batch_size": 50}
_QUICK_GROUPS |= {"steps": 80, "eval_every": 80}  # enough for adapting to mend some mistakes
_QUICK_ROWS = 2  # of each experiment


class Job(NamedTuple):
    row: Row
    seed: int
    given: Mapping[str, Any]
    retests: Retests

    def minutes(self) -> float:
        """A rough cost on 2 cores."""
        settings = settings_for(**self.given)
        width = settings.filters / settings_for(model=settings.model).filters
        size = width**1.7 * (15 if settings.pretrained else 8 if settings.backbone == "convnet" else 1)
        return 0.3 + settings.steps * images_per_step(settings) * size * METHODS[settings.model].milliseconds / 60_000


def jobs_of(experiments: Iterable[Experiment], quick: bool = False) -> list[Job]:
    """Each run once, however many experiments need it. All first seeds come before any second."""
    wanted: dict[tuple[str, int], Row] = {}
    for experiment in experiments:
        rows, seeds = (list(experiment.rows)[:_QUICK_ROWS], 1) if quick else (experiment.rows, experiment.seeds)
        wanted |= {(row.name, seed): row for row in rows for seed in range(min(seeds, row.most_seeds))}
    jobs = []
    for (name, seed), row in sorted(wanted.items(), key=lambda item: item[0][1]):
        arguments = [f"--flagfile={FLAGS_DIR / row.flagfile}.cfg", f"--seed={seed}"]
        given = cli.read_settings(arguments + [f"--{row.override}"] * bool(row.override))
        # Those of every experiment, since a record does not keep the weights for a later one.
        sharing = [e for e in EXPERIMENTS.values() if seed < e.seeds and name in (r.name for r in e.rows)]
        retests = {file: r for e in sharing for file, r in e.retests.items() if r.only in (None, row)}
        if quick:
            given |= _QUICK | (_QUICK_GROUPS if METHODS[given["model"]].by_group else {})
            brief = {"test": QUICK_DATA, "episodes": 10, "streams": 0}
            retests = {file: r._replace(settings={**r.settings, **brief}) for file, r in retests.items()}
        jobs.append(Job(row, seed, given, retests))
    return jobs


def run_all(jobs: Sequence[Job], out: Path, data_dir: Path, workers: int | None, ray: str | None) -> dict[str, str]:
    """Returns the cause of each failure."""
    complete = functools.partial(_complete, out=out, data_dir=data_dir, show_progress=not ray and workers in (None, 1))
    works = {f"{job.row.name}, seed {job.seed}": functools.partial(complete, job) for job in jobs}
    return pools.run_all(works, workers, ray)[1]


def _complete(job: Job, out: Path, data_dir: Path, show_progress: bool) -> str:
    plan = plan_run(job.given, data_dir)
    record = records_in(out).folder(job.row, job.seed)
    is_whole = record.finished and all((record.path / filename).exists() for filename in job.retests)
    if is_whole and not record.changes(plan.config):
        return "already recorded"
    run = RunFolder(out / "runs" / default_name(plan.config))
    complete_run(plan, run, show_progress, wait=True)
    with run.locked(wait=True):  # another process may be recording the same run
        for filename, retest in job.retests.items():
            if not (run.path / filename).exists():
                write_csv(run.path / filename, evaluate_run(run, retest.settings, data_dir)[retest.table])
        record.metrics.unlink(missing_ok=True)  # first, so that half a record never passes for a whole one
        shutil.rmtree(record.path, ignore_errors=True)
        for file in filter(Path.exists, [*(run.path / name for name in job.retests), *run.record_files]):
            with replacing(record.path / file.name) as partial:
                shutil.copyfile(file, partial)
    return "done"
