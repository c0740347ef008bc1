"""Whole jobs on a run folder: train and test, or test again. TensorFlow loads only once there is work to do."""

import os
import platform
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tfmeta.atomic import replacing
from tfmeta.data.groups import GroupSampler
from tfmeta.engine.plan import Plan, plan_tests
from tfmeta.errors import InputError
from tfmeta.methods import METHODS, build_learner, settings_for
from tfmeta.process import load_tensorflow
from tfmeta.run_folder import BUNDLED, Config, RunFolder, write_csv, write_json
from tfmeta.settings import Settings

if TYPE_CHECKING:
    from tfmeta.engine.cluster import Cluster
    from tfmeta.engine.evaluator import Evaluator
    from tfmeta.methods.learner import Learner


def complete_run(
    plan: Plan,
    folder: RunFolder,
    show_progress: bool = True,
    wait: bool = False,
    network: Any = None,
    cluster: "Cluster | None" = None,
) -> None:
    """Starts the planned run, resumes it, or finds it finished. `wait` waits for another process that is at it."""
    folder.check_holds(plan.config)
    if folder.finished:
        return
    with folder.locked(wait):
        folder.check_holds(plan.config)  # another process may have started it meanwhile
        if not folder.config.exists():
            folder.write_config(plan.config)
        if not folder.finished:
            _train_and_test(plan, folder, show_progress, network, cluster)


def take_part(plan: Plan, folder: RunFolder, cluster: "Cluster") -> None:
    """One worker's share of `complete_run`. Only the chief uses the folder."""
    from tfmeta.engine.cluster import LOST_WORKER
    from tfmeta.engine.trainer import Trainer

    try:
        if cluster.is_chief:
            complete_run(plan, folder, cluster=cluster)
            cluster.agree_to_train(None)
            return
        while cluster.agree_to_train(plan.config):
            plan = _with_chiefs_groups(plan, cluster)
            if plan.training:
                Trainer(build_evaluator(plan.config.settings), plan.training, [], cluster).assist()
    except LOST_WORKER as error:
        raise InputError(
            f"Lost another worker ({type(error).__name__}). Run the same command on each to resume from the last "
            "checkpoint."
        ) from error


def choose_model(run_dir: str | os.PathLike | None, preset: str | None) -> tuple[Config, RunFolder | None]:
    """A run's model, a ProtoNet on a pretrained backbone as it is, or else the bundled model."""
    if not preset:
        folder = RunFolder(Path(run_dir).expanduser() if run_dir else BUNDLED)
        return folder.read_trained(), folder
    settings = settings_for(backbone=preset, steps=0, test=Settings.train)
    if run_dir or not settings.pretrained:
        raise InputError("Give either a run folder, or a pretrained backbone such as hf://facebook/dinov2-small.")
    return Config(settings, {}, {}, []), None


def evaluate_run(folder: RunFolder, given: Mapping[str, Any], data_dir: Path) -> dict[str, pd.DataFrame]:
    return evaluate_model(folder.read_trained(), folder, given, data_dir)


def evaluate_model(
    config: Config, folder: RunFolder | None, given: Mapping[str, Any], data_dir: Path
) -> dict[str, pd.DataFrame]:
    """Tests a model, with the given settings in place of its own."""
    settings, tests = plan_tests(config, given, data_dir)
    evaluator = evaluator_of(load_learner(folder, settings))
    if folder and settings.learn_groups:
        from tfmeta.engine.learned_groups import group_tests, load_vae

        tests = group_tests(load_vae(settings, folder), tests)
    return evaluator.report(tests)


def load_learner(folder: RunFolder | None, settings: Settings, network: Any = None) -> "Learner":
    load_tensorflow()
    learner = build_learner(settings, network)
    if folder:
        try:
            learner.load_weights(folder.model)  # arrays only: nothing in the file decides what is built
        except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
            raise InputError(f"{folder.model} is damaged, or does not belong to {folder.config}.") from error
    return learner


def build_evaluator(settings: Settings, network: Any = None) -> "Evaluator":
    """With a new learner in it."""
    return evaluator_of(load_learner(None, settings, network))


def evaluator_of(learner: "Learner") -> "Evaluator":
    from tfmeta.engine.episode_evaluator import EpisodeEvaluator
    from tfmeta.engine.group_evaluator import GroupEvaluator

    return (GroupEvaluator if METHODS[learner.settings.model].by_group else EpisodeEvaluator)(learner)


def _with_chiefs_groups(plan: Plan, cluster: "Cluster") -> Plan:
    from tfmeta.engine.learned_groups import train_on

    if plan.config.settings.learn_groups and isinstance(plan.training, GroupSampler):
        return train_on(plan, cluster.from_chief(plan.training.grouped.groups))
    return plan


def _train_and_test(
    plan: Plan, folder: RunFolder, show_progress: bool, network: Any, cluster: "Cluster | None"
) -> None:
    settings = plan.config.settings
    evaluator = build_evaluator(settings, network)
    from tfmeta.engine.board import open_board
    from tfmeta.engine.learned_groups import learn_groups
    from tfmeta.engine.trainer import Trainer

    if settings.learn_groups:
        plan = learn_groups(plan, folder)
    if cluster:
        cluster.agree_to_train(plan.config)
        plan = _with_chiefs_groups(plan, cluster)
    with open_board(folder.tensorboard) as board:
        board.settings(settings)
        if plan.training:
            board.episode(plan.training.example())
            trainer = Trainer(evaluator, plan.training, plan.validation, cluster)
            progress = trainer.fit(folder.checkpoint, board, show_progress)
            write_csv(folder.history, pd.DataFrame(progress.history or {"step": []}))
            machine = {"threads": int(os.environ.get("TF_NUM_INTRAOP_THREADS", os.cpu_count() or 1))}
            cost = {"selected_step": progress.best_step, "seconds": round(progress.seconds, 1)}
            write_json(folder.training, cost | machine | {"machine": platform.machine()})
        with replacing(folder.model) as partial:
            evaluator.learner.save(partial)
        tables = evaluator.report(plan.tests)
        final = tables["metrics"].query("shift == 'none' and group == 'all'")
        board.scalars(settings.steps, {f"final/{row.split}/{row.dataset}": row.accuracy for row in final.itertuples()})
    folder.write_tables(tables)
