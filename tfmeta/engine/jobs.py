"""Whole jobs on a run folder: train and test, or test again. TensorFlow loads only once there is work to do."""

import contextlib
import os
import platform
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tfmeta.atomic import replacing
from tfmeta.engine.plan import Plan, plan_tests
from tfmeta.errors import InputError
from tfmeta.methods import build_learner
from tfmeta.process import load_tensorflow
from tfmeta.run_folder import RunFolder, write_csv, write_json

if TYPE_CHECKING:
    from tfmeta.engine.evaluator import Report


def complete_run(plan: Plan, folder: RunFolder, show_progress: bool = True, wait: bool = False) -> None:
    """Starts the planned run, resumes it, or finds it finished. `wait` waits for another process that is at it."""
    folder.check_holds(plan.settings, plan.data)
    if folder.finished:
        return
    with folder.locked(wait):
        folder.check_holds(plan.settings, plan.data)  # another process may have started it meanwhile
        if not folder.config.exists():
            folder.write_config(plan.settings, plan.data, plan.seen)
        if not folder.finished:
            _train_and_test(plan, folder, show_progress)


def evaluate_run(folder: RunFolder, given: Mapping[str, Any], data_dir: Path) -> "Report":
    """Tests a run's selected weights, with the given settings in place of its own."""
    config = folder.read_config()
    if not folder.model.exists():
        raise InputError(f"{folder.path} has no {folder.model.name}. To finish the run, repeat its command.")
    settings, tests = plan_tests(config["settings"], config["seen_classes"], given, data_dir)
    load_tensorflow()
    from tfmeta.engine.evaluator import Evaluator

    learner = build_learner(settings)
    try:
        learner.load_weights(folder.model)  # arrays only: nothing in the file decides what is built
    except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{folder.model} is damaged, or does not belong to {folder.config}.") from error
    return Evaluator(learner).report(tests)


def _train_and_test(plan: Plan, folder: RunFolder, show_progress: bool) -> None:
    load_tensorflow()
    from tfmeta.engine.board import Board
    from tfmeta.engine.evaluator import Evaluator
    from tfmeta.engine.trainer import Trainer

    evaluator = Evaluator(build_learner(plan.settings))
    with contextlib.closing(Board(folder.tensorboard)) as board:
        board.settings(plan.settings)
        if plan.training:
            board.episode(plan.training.batch(0))
            progress = Trainer(evaluator, plan.training, plan.validation).fit(folder.checkpoint, board, show_progress)
            write_csv(folder.history, pd.DataFrame(progress.history or {"step": []}))
            machine = {"threads": int(os.environ.get("TF_NUM_INTRAOP_THREADS", os.cpu_count() or 1))}
            cost = {"selected_step": progress.best_step, "seconds": round(progress.seconds, 1)}
            write_json(folder.training, cost | machine | {"machine": platform.machine()})
        with replacing(folder.model) as partial:
            evaluator.learner.save(partial)
        metrics, stages = evaluator.report(plan.tests)
        clean = metrics[metrics["shift"] == "none"]
        board.scalars(plan.settings.steps, {f"final/{r.split}/{r.dataset}": r.accuracy for r in clean.itertuples()})
    if not stages.empty:
        write_csv(folder.inner_steps, stages)
    write_csv(folder.metrics, metrics)
