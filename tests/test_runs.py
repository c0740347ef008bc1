"""Training runs and their folders, through the library."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tfmeta.engine import checkpoint
from tfmeta.engine.episode_evaluator import EpisodeEvaluator
from tfmeta.engine.jobs import build_evaluator, complete_run, evaluate_run
from tfmeta.engine.plan import plan_run
from tfmeta.engine.trainer import Trainer
from tfmeta.errors import DivergedError, InputError
from tfmeta.run_folder import RunFolder

SMALL = {"way": 5, "query": 2, "filters": 8, "steps": 30, "eval_every": 10, "val_episodes": 20, "episodes": 50}
NOISY = SMALL | {"beta": 1e-4, "dropout": 0.1, "l1": 1e-5}


def run(path, **given):
    complete_run(plan_run(given, path), folder := RunFolder(path), show_progress=False)
    return folder


def arrays(folder):
    with np.load(folder.checkpoint) as stored:
        return [stored[name].tobytes() for name in stored if name != "progress"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tmp_path_factory.mktemp("run"), **NOISY)


def test_the_record_says_what_was_run_on_what(finished, glyphs):
    config = json.loads(finished.config.read_text())
    assert config["settings"].items() >= NOISY.items()
    assert config["data"]["glyphs"]["fingerprint"] == glyphs.fingerprint()
    assert config["versions"]["tensorflow"] == tf.__version__
    (row,) = pd.read_csv(finished.metrics).to_dict("records")
    expected = {"dataset": "glyphs", "shift": "none", "group": "all", "norm": "running", "way": 5, "episodes": 50}
    assert row.items() >= (expected | glyphs.split("test").counts()).items()


def test_tensorboard_has_the_curves_settings_and_an_episode(finished):
    events = EventAccumulator(str(finished.tensorboard)).Reload()
    scalars = {"train/loss", "train/cross_entropy", "train/accuracy", "train/kl", "train/sigma", "val/accuracy"}
    assert scalars <= events.PluginTagToContent("scalars").keys()
    assert [event.step for event in events.Tensors("val/accuracy")] == [10, 20, 30]
    assert events.PluginTagToContent("hparams")
    assert list(events.PluginTagToContent("images")) == ["sample_episode"]


def test_a_resumed_run_equals_an_unbroken_one(finished, tmp_path, monkeypatch):
    advance, steps = Trainer._advance, []

    def break_once(self, progress):
        steps.append(progress.step)
        if len(steps) == 16:
            raise KeyboardInterrupt
        return advance(self, progress)

    monkeypatch.setattr(Trainer, "_advance", break_once)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, **NOISY)
    with pytest.raises(InputError, match="To finish the run"):
        evaluate_run(RunFolder(tmp_path), {}, tmp_path)
    resumed = run(tmp_path, **NOISY)
    assert steps == [*range(16), *range(10, 30)]
    assert arrays(resumed) == arrays(finished)
    assert resumed.metrics.read_text() == finished.metrics.read_text()
    assert resumed.history.read_text() == finished.history.read_text()


def test_validation_selects_the_weights(tmp_path, monkeypatch):
    scores, weights = iter([0.5, 0.9, 0.7, 0.0]), []

    def scripted(self, sampler, episodes):
        weights.append(np.concatenate([weight.ravel() for weight in self.learner.get_weights()]))
        return np.full((episodes, 1), next(scores))

    monkeypatch.setattr(EpisodeEvaluator, "accuracies", scripted)
    assert json.loads(run(tmp_path, **SMALL).training.read_text())["selected_step"] == 20
    assert [(tested == weights[-1]).all() for tested in weights[:-1]] == [False, True, False]


def test_a_step_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(tmp_path, monkeypatch):
    save = checkpoint.save

    def save_then_poison(path, progress, variables):
        save(path, progress, variables)
        variables[0].assign(variables[0] * np.nan)

    monkeypatch.setattr(checkpoint, "save", save_then_poison)
    with pytest.raises(DivergedError, match=r"step 11: .*not finite"):
        run(tmp_path, **SMALL)
    with np.load(RunFolder(tmp_path).checkpoint) as stored:
        assert all(np.isfinite(stored[name]).all() for name in stored)


def test_other_settings_never_overwrite_a_run(finished):
    before = arrays(finished)
    with pytest.raises(InputError, match="--seed was 0, is 1"):
        run(finished.path, **NOISY, seed=1)
    assert arrays(finished) == before


def test_a_folder_with_someone_elses_files_is_left_alone(tmp_path):
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(InputError, match="is not a run"):
        run(tmp_path, **SMALL)


def test_two_processes_cannot_train_in_one_folder(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(InputError, match="Another process"):
        run(tmp_path, **SMALL)


def test_evaluating_a_run_repeats_its_test_and_shifts_keep_the_episodes(finished):
    metrics = evaluate_run(finished, {"shift": ("shear",)}, finished.path)["metrics"]
    clean, by_level = metrics.iloc[0], metrics[1:].set_index("level")["accuracy"]
    assert clean["accuracy"] == pytest.approx(pd.read_csv(finished.metrics)["accuracy"][0], abs=1e-6)
    assert by_level[0] == clean["accuracy"] != by_level[1]


def test_the_interval_is_over_episodes(tmp_path):
    plan = plan_run({"model": "knn", "episodes": 400}, tmp_path)
    evaluator, (sampler,) = build_evaluator(plan.config.settings), plan.tests
    images = sampler.data.images(sampler.positions(range(400))).reshape(400, 30, -1) / 255
    nearest = np.stack([np.square(images[:, 5:] - images[:, [k]]).sum(-1) for k in range(5)], -1).argmin(-1)
    scores = (nearest == np.arange(5).repeat(5)).mean(1)
    row = evaluator.report([sampler])["metrics"].iloc[0]
    assert (row["accuracy"], row["ci95"]) == pytest.approx((scores.mean(), 1.96 * scores.std(ddof=1) / 20), abs=2e-4)


def test_each_test_image_is_embedded_once_however_many_episodes(tmp_path, glyphs):
    plan = plan_run({"filters": 4}, tmp_path)
    evaluator = build_evaluator(plan.config.settings)
    embed, counts = evaluator._embed.traced, []
    evaluator._embed.traced = lambda images: counts.append(len(images)) or embed(images)
    evaluator.accuracies(plan.tests[0], 10_000)
    assert 0 <= sum(counts) - glyphs.split("test").counts()["images"] < counts[0]
    assert evaluator._scorer.cache_info().misses == embed.experimental_get_tracing_count() == 1
