"""One run on several devices, and on several workers that meet on loopback."""

import json
import socket
import time

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import call, saved_step, start

from tfmeta.engine.gradients import MetaGradient
from tfmeta.engine.plan import plan_run
from tfmeta.methods import build_learner

EPISODES = {"way": 3, "query": 2, "tasks": 3, "filters": 4, "image_size": 16, "inner_steps": 1}
GROUPS = {"backbone": "convnet_small", "tasks": 3, "batch_size": 4, "filters": 4, "image_size": 16}
TWO_DEVICES = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
RUN = ("--way=5", "--filters=8", "--steps=90", "--eval_every=10", "--val_episodes=10", "--episodes=300", "--l1=1e-4")
RUN += ("--learning_rate=0.001", "--run_dir=run")


def own_backbone():
    layers = keras.layers
    stack = [layer for _ in range(2) for layer in (layers.Conv2D(4, 3, 2), layers.BatchNormalization(), layers.ReLU())]
    return keras.Sequential([keras.Input((16, 16, 1)), *stack])


@pytest.mark.parametrize(
    "given",
    [
        EPISODES | {"model": "protonet", "tasks": 1, "beta": 1e-2, "l1": 1e-2, "weight_decay": 1e-2},
        EPISODES | {"model": "anil", "backbone": "own"},
        EPISODES | {"model": "protonet", "norm": "support", "l1": 1e-2, "dropout": 0.1},
        GROUPS | {"model": "drnn", "robust_rate": 1.0},
        GROUPS | {"model": "arm_cml"},
        GROUPS | {"model": "arm_bn", "tasks": 1},  # one device has nothing to do
        GROUPS | {"model": "ttt"},
        GROUPS | {"model": "qfedavg", "q": 2.0},
    ],
    ids=lambda given: given["model"],
)
def test_two_devices_give_the_one_device_gradient(given, glyphs, tmp_path):
    plan = plan_run(given, tmp_path)
    learner = build_learner(plan.config.settings, own_backbone() if given.get("backbone") == "own" else None)
    random = np.random.default_rng(0)
    weights = [w + 0.05 * random.random(w.shape) for w in learner.get_weights()]  # a zero head passes no gradient
    results = []
    for strategy in (None, TWO_DEVICES):
        learner.set_weights(weights)
        step = tf.function(MetaGradient(learner, strategy), autograph=False)
        gradients, figures = step(plan.training.batch(0), tf.constant([0, 0]))
        flat = np.concatenate([np.ravel(gradient) for gradient in gradients])
        results.append((flat, {name: float(value) for name, value in figures.items()}, learner.get_weights()))
    (one, one_figures, one_weights), (two, two_figures, two_weights) = results
    assert np.linalg.norm(two - one) < 1e-4 * np.linalg.norm(one)
    assert two_figures == pytest.approx(one_figures, rel=1e-4)
    for ours, theirs in zip(two_weights, one_weights, strict=True):  # DRNN's group weights have moved
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.fixture
def workers(tmp_path, glyphs):
    """Starts two workers, each in a folder of its own."""
    started = []

    def launch(*flags_of_each):
        with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
            cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
        for index, flags in enumerate(flags_of_each):
            (home := tmp_path / f"worker{index}").mkdir(exist_ok=True)
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            started.append(start("run", *flags, cwd=home, TF_CONFIG=config))
        return started[-2:]

    yield launch
    for child in started:
        child.kill()
        child.communicate()


def test_two_workers_train_one_model_and_resume_after_one_is_killed(workers, tmp_path):
    chief, other = workers(RUN, RUN)
    run = tmp_path / "worker0/run"
    while not saved_step(run):
        assert chief.poll() is None, chief.communicate()
        time.sleep(0.01)
    other.kill()
    _, err = chief.communicate(timeout=120)
    assert chief.returncode
    assert "Run the same command on each" in err
    assert not (run / "metrics.csv").exists()

    killed_at = saved_step(run)
    pair = workers(RUN, RUN)
    while saved_step(run) == killed_at:
        assert pair[0].poll() is None
        time.sleep(0.01)
    pair[1].terminate()  # both stop at one step, which the chief saves
    assert ["resumes it" in worker.communicate(timeout=120)[1] for worker in pair] == [True, True]

    pair = workers(RUN, RUN)
    (chiefs, _), (others, _) = outputs = [worker.communicate(timeout=120) for worker in pair]
    assert [worker.returncode for worker in pair] == [0, 0], outputs
    assert "glyphs" in chiefs
    assert not others
    assert not list((tmp_path / "worker1").iterdir())

    call("run", *RUN, cwd=tmp_path)
    together, alone = (pd.read_csv(folder / "history.csv") for folder in (run, tmp_path / "run"))
    np.testing.assert_allclose(together["train/loss"], alone["train/loss"], rtol=0.02)
    np.testing.assert_allclose(together["train/l1"], alone["train/l1"], rtol=1e-3)


def test_workers_with_different_flags_refuse_to_train(workers):
    for worker in workers(RUN, (*RUN, "--seed=1")):
        assert "different flags or data" in worker.communicate(timeout=120)[1]
        assert worker.returncode
