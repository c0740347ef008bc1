"""What every registered method must do."""

import functools
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfmeta.data.episodes import Episode, EpisodeSampler
from tfmeta.data.groups import Grouped
from tfmeta.data.image_set import ImageSet
from tfmeta.data.task import Task
from tfmeta.engine.jobs import build_evaluator
from tfmeta.engine.plan import plan_run
from tfmeta.engine.trainer import Trainer
from tfmeta.methods import METHODS, build_learner, settings_for

EPISODE = Episode(way=3, shot=1, query=2)
SMALL = {**EPISODE._asdict(), "batch_size": 3, "filters": 8, "tasks": 2, "steps": 100, "inner_steps": 1}
SMALL |= {"learning_rate": 0.01}
REGULARIZED = {"beta": 1e-4, "l1": 1e-5, "dropout": 0.05, "weight_decay": 1e-5}
CASES = {model: {"model": model} for model in METHODS} | {
    "qfedavg": {"model": "qfedavg", "learning_rate": 1.0, "inner_rate": 0.1},
    "protonet_support": {"model": "protonet", "norm": "support"},
    "protonet_recipe": {
        "model": "protonet",
        "cosine": True,
        "optimizer": "muon",
        "augment": ("jitter",),
        "growth": 1.5,
    },
    "anil_regularized": {"model": "anil", "pool": 4, **REGULARIZED},
    "maml_running_regularized": {"model": "maml", "norm": "running", **REGULARIZED},
    "arm_cml_regularized": {"model": "arm_cml", **REGULARIZED},
}


def cases(where):
    return pytest.mark.parametrize("case", [case for case in CASES if where(METHODS[CASES[case]["model"]])])


every_learner = cases(lambda method: True)
every_trained = cases(lambda method: method.trains)
every_few_shot = cases(lambda method: not method.by_group)
every_by_group = cases(lambda method: method.by_group)


class Trained:
    """A learner after many steps on one batch of glyphs."""

    def __init__(self, case):
        self.plan = plan_run(SMALL | CASES[case], Path())
        settings = self.plan.config.settings
        self.by_group = METHODS[settings.model].by_group
        self.evaluator = build_evaluator(settings)
        self.learner = self.evaluator.learner
        self.initial = [variable.numpy() for variable in self.learner.trainable_variables]
        self.batch = (self.plan.training or plan_run(SMALL, Path()).training).batch(0)
        self.task = Task(*(part[0] for part in self.batch.tasks.taken_from(self.batch.images.__getitem__)))
        if settings.steps:
            self.trainer = Trainer(self.evaluator, self.plan.training, [])
            self.log = [self.trainer.step(self.batch, np.int32([0, step])) for step in range(settings.steps)]
            self.learner.store([self.learner.measure(self.plan.training.calibration()[0])])

    def logits(self, query, learner=None):
        inputs = query if self.by_group else (self.task.support, self.task.support_labels, query)
        return (learner or self.learner)(inputs).numpy()


@pytest.fixture(scope="module")
def trained(glyphs):
    return functools.cache(Trained)


@every_trained
def test_overfits_a_small_batch(trained, case):
    log = trained(case).log
    assert np.mean([step["accuracy"] for step in log[-10:]]) > 0.95
    assert log[-1]["cross_entropy"] < log[0]["cross_entropy"] / 2


@every_trained
def test_every_trainable_variable_moves(trained, case):
    subject = trained(case)
    for before, variable in zip(subject.initial, subject.learner.trainable_variables, strict=True):
        assert (before != variable.numpy()).any(), variable.path


@every_trained
def test_the_step_is_traced_once(trained, case):
    assert trained(case).trainer.step.experimental_get_tracing_count() == 1


@every_learner
def test_a_query_gets_the_same_logits_alone_unless_the_method_adapts_to_its_batch(trained, case):
    subject = trained(case)
    alone, together = subject.logits(subject.task.query[2:3]), subject.logits(subject.task.query)[2:3]
    assert np.allclose(alone, together, rtol=1e-3, atol=1e-3) != (subject.by_group and subject.learner.adapts)


@every_learner
def test_permuting_the_queries_permutes_the_logits(trained, case):
    subject = trained(case)
    together = subject.logits(subject.task.query)
    np.testing.assert_allclose(subject.logits(subject.task.query[::-1]), together[::-1], rtol=1e-3, atol=1e-3)


@every_learner
def test_query_labels_and_neighbouring_tasks_change_nothing(trained, case):
    subject = trained(case)
    learner, expected = subject.learner, subject.logits(subject.task.query)
    tasks = subject.batch.tasks._replace(query_labels=subject.batch.tasks.query_labels[:, ::-1])
    if learner.per_task:
        logits = learner.solve(learner.start(), subject.task._replace(query_labels=tasks.query_labels[0]))
    else:
        logits = tf.function(learner.solve_together)(learner.start(), subject.batch._replace(tasks=tasks))[0]
    np.testing.assert_allclose(logits, expected, rtol=1e-3, atol=1e-3)


@every_few_shot
def test_the_evaluator_agrees_with_the_model_and_changes_no_variable(trained, case, glyphs):
    subject = trained(case)
    before = subject.learner.get_weights()
    sampler = EpisodeSampler(glyphs.split("test"), EPISODE, 0, "test")
    tasks = EPISODE.task(sampler.data.images(sampler.positions(range(8))))
    guesses = np.stack([subject.learner(task[:3]) for task in zip(*tasks, strict=True)]).argmax(-1)
    expected = (guesses == tasks.query_labels.argmax(-1)).mean(1)
    np.testing.assert_allclose(subject.evaluator.accuracies(sampler, 8)[:, -1], expected, atol=1e-6)
    assert [weight.tobytes() for weight in subject.learner.get_weights()] == [weight.tobytes() for weight in before]


@every_by_group
def test_the_group_evaluator_agrees_with_the_model_and_changes_no_variable(trained, case):
    subject = trained(case)
    before = subject.learner.get_weights()
    (whole,) = subject.plan.tests
    test = Grouped(whole.data.with_index(whole.data.index[::7]), subject.plan.config.class_names, seed=0)
    batches, predicted = test.test_batches(3), subject.evaluator.predictions(test)
    for batch in (batches[0], batches[-1], min(batches, key=len)):
        np.testing.assert_array_equal(predicted[batch], subject.logits(test.data.images(batch)).argmax(-1))
    subject.evaluator.stream(test.data.images(batches[0])[None])
    assert [weight.tobytes() for weight in subject.learner.get_weights()] == [weight.tobytes() for weight in before]


@every_few_shot
def test_noise_scores_chance(trained, case, glyphs):
    noise = np.random.default_rng(0).integers(0, 256, glyphs.pixels.shape, np.uint8)
    sampler = EpisodeSampler(ImageSet("noise", noise, glyphs.index), EPISODE, 0, "test")
    assert trained(case).evaluator.accuracies(sampler, 300)[:, -1].mean() == pytest.approx(1 / 3, abs=0.04)


@every_learner
def test_a_saved_model_gives_the_same_logits(trained, case, tmp_path):
    subject = trained(case)
    subject.learner.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(subject.logits(subject.task.query, loaded), subject.logits(subject.task.query))


@every_trained
def test_the_loss_is_the_data_loss_plus_the_closed_form_penalties(trained, case):
    subject = trained(case)
    learner, settings = subject.learner, subject.learner.settings
    kernels = [block.kernel for layer in learner.layers for block in getattr(layer, "blocks", [])]
    means = np.concatenate([kernel.mean.numpy().ravel() for kernel in kernels]).astype(float)
    penalty = settings.l1 * np.abs(means).sum()
    penalty += settings.weight_decay * sum(np.square(v.numpy()).sum() for v in learner.trainable_variables) / 2
    if settings.beta:
        sigmas = np.log1p(np.exp(np.concatenate([kernel.rho.numpy().ravel() for kernel in kernels]).astype(float)))
        penalty += settings.beta * np.sum((means**2 + sigmas**2 - 1) / 2 - np.log(sigmas))
    figures = subject.trainer.step(subject.batch, np.int32([0, 0]))
    assert float(figures["loss"] - figures["cross_entropy"]) == pytest.approx(penalty, rel=1e-4)


@every_trained
@pytest.mark.parametrize("images", ["blank", "identical"])
def test_gradients_are_finite_on_degenerate_images(trained, case, images):
    subject = trained(case)
    one = subject.batch.images[0] * (images == "identical")
    batch = subject.batch._replace(images=np.broadcast_to(one, subject.batch.images.shape).astype(np.uint8))
    assert np.isfinite(subject.trainer.step(batch, np.int32([0, 0]))["gradient_norm"])


@pytest.mark.parametrize("model", ["protonet", "maml"])
def test_transduction_happens_when_asked_for(trained, model):
    task = trained(model).task
    learner = build_learner(settings_for(**SMALL, model=model, norm="transductive"))
    few, many = (learner((task.support, task.support_labels, task.query[:count]))[:2] for count in (2, 6))
    assert np.abs(few - many).max() > 1e-2


def test_protonet_is_the_softmax_of_squared_distances_to_class_means(trained):
    subject = trained("protonet")
    learner, images = subject.learner, subject.batch.images
    features = learner.embed(learner.start(), images).numpy()
    labels = np.array([0, 0, 0, 1, 2, 2])  # uneven classes
    distances = [np.square(features[6:] - features[:6][labels == k].mean(0)).sum(1) for k in range(3)]
    logits = learner((images[:6], np.eye(3, dtype=np.float32)[labels], images[6:]))
    np.testing.assert_allclose(tf.nn.softmax(logits), tf.nn.softmax(-np.transpose(distances)), atol=1e-4)
