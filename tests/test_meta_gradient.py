"""The inner loop and the gradient through it."""

import numpy as np
import pytest
import tensorflow as tf

from tfmeta.data.episodes import Episode, Mixture
from tfmeta.data.task import Task
from tfmeta.engine.gradients import MetaGradient
from tfmeta.methods import build_learner, settings_for
from tfmeta.methods.inner_loop import descend, watch_steps
from tfmeta.methods.learner import cross_entropy

EPISODE = Episode(way=3, shot=1, query=1)
SEED = np.int32([0, 0])


def make_learner(**given):
    learner = build_learner(settings_for(**EPISODE._asdict(), filters=4, tasks=2, inner_rate=0.1, **given))
    random = np.random.default_rng(0)
    for variable in learner.trainable_variables:  # away from the zero head, which hides half of the terms
        variable.assign_add(random.normal(0, 0.1, variable.shape))
    return learner


@pytest.fixture(scope="module")
def batch(glyphs):
    return Mixture([glyphs], EPISODE, tasks=2, pool=0, seed=0).batch(0)


def tasks_of(batch):
    return [Task(*task) for task in zip(*batch.tasks.taken_from(batch.images.__getitem__), strict=True)]


def in_float64(state):
    return tf.nest.map_structure(lambda value: tf.cast(value, tf.float64), state)


def loss_in_float64(learner, state, task):
    labels = {name: np.float64(getattr(task, name)) for name in ("support_labels", "query_labels")}
    return cross_entropy(labels["query_labels"], learner.solve(state, task._replace(**labels)))


def flat(values):
    return np.concatenate([np.ravel(tf.convert_to_tensor(value)) for value in tf.nest.flatten(values)])


@pytest.mark.parametrize(
    ("model", "norm", "steps"),
    [
        *[("maml", "support", steps) for steps in (1, 2, 5)],
        ("maml", "transductive", 2),
        ("maml", "running", 2),
        ("anil", "support", 2),
        ("protomaml", "support", 2),
    ],
)
def test_the_meta_gradient_matches_finite_differences(batch, model, norm, steps):
    learner = make_learner(model=model, norm=norm, inner_steps=steps)
    state, task = in_float64(learner.start()), tasks_of(batch)[0]
    with tf.GradientTape() as tape:
        tape.watch(state)
        loss = loss_in_float64(learner, state, task)
    gradient = flat(tape.gradient(loss, state, unconnected_gradients="zero"))
    random, step = np.random.default_rng(1), 1e-8
    for _ in range(2):
        direction = tf.nest.map_structure(lambda value: random.normal(size=value.shape), state)
        moved = [tf.nest.map_structure(lambda w, d, h=h: w + h * d, state, direction) for h in (step, -step)]
        slope = (loss_in_float64(learner, moved[0], task) - loss_in_float64(learner, moved[1], task)) / (2 * step)
        assert gradient @ flat(direction) == pytest.approx(float(slope), rel=1e-4)


@pytest.mark.parametrize(
    "given",
    [
        {"model": "maml"},
        {"model": "maml", "norm": "transductive", "inner_steps": 4, "beta": 1e-3},  # in parts
        {"model": "protomaml", "first_order": True},
        {"model": "anil"},
    ],
    ids=str,
)
def test_the_compiled_training_path_matches_float64(batch, given):
    learner = make_learner(**given)
    compiled, _ = tf.function(MetaGradient(learner).__call__)(batch, SEED)

    exact = make_learner(**given)
    exact.per_task = True  # the unfused kernels, which take float64
    with tf.GradientTape() as tape:
        state = exact.start_step(batch.images, tf.constant(SEED))
        del state["seed"]
        losses = [loss_in_float64(exact, in_float64(state), task) for task in tasks_of(batch)]
        loss = tf.reduce_mean(losses) + tf.cast(exact.penalty()[0], tf.float64)
    expected = flat(tape.gradient(loss, [variable.value for variable in exact.trainable_variables]))
    assert np.linalg.norm(flat(compiled) - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("steps", [1, 3])
def test_both_orders_match_their_closed_form_on_a_quadratic(steps, first_order):
    start, rate, curvature, target = tf.constant(2.0), 0.1, 3.0, -1.0
    with tf.GradientTape() as tape:
        tape.watch(start)
        adapted = descend(lambda w: curvature * w**2 / 2, start, rate, steps, first_order)
        loss = (adapted - target) ** 2 / 2
    shrink = (1 - rate * curvature) ** steps
    expected = (2 * shrink - target) * (1 if first_order else shrink)
    assert float(tape.gradient(loss, start)) == pytest.approx(expected, rel=1e-5)


def test_first_order_changes_the_gradient_but_not_the_loss(batch):
    outcomes = []
    for first_order in (False, True):
        learner = make_learner(model="maml", first_order=first_order)
        with tf.GradientTape() as tape:
            loss = loss_in_float64(learner, in_float64(learner.start()), tasks_of(batch)[0])
        outcomes.append((float(loss), flat(tape.gradient(loss, learner.trainable_variables))))
    (loss, second), (same_loss, first) = outcomes
    assert loss == same_loss
    assert np.linalg.norm(second - first) > 0.05 * np.linalg.norm(second)


def test_protomaml_without_inner_steps_is_protonet_in_values_and_gradients(batch):
    outcomes = []
    for model in ("protonet", "protomaml"):
        settings = settings_for(model=model, way=3, filters=4, norm="support", inner_steps=0, first_order=True)
        learner = build_learner(settings)
        with tf.GradientTape() as tape:
            loss = loss_in_float64(learner, in_float64(learner.start()), tasks_of(batch)[0])
        outcomes.append(flat([loss, tape.gradient(loss, learner.backbone.trainable_variables)]))
    np.testing.assert_allclose(*outcomes, atol=1e-6)


def test_watching_a_descent_sees_each_step():
    seen = watch_steps(lambda w: w / 2, tf.constant(1.0), 3, tf.identity)
    np.testing.assert_allclose(seen, [1, 0.5, 0.25, 0.125])


def test_testing_with_100_inner_steps_builds_the_graph_of_5(batch):
    sizes = []
    for steps in (5, 100):
        learner = make_learner(model="maml", inner_steps=steps)
        traced = tf.function(learner.solve_in_stages).get_concrete_function(learner.start(), tasks_of(batch)[0])
        definition = traced.graph.as_graph_def()
        sizes.append((len(definition.node), sum(len(function.node_def) for function in definition.library.function)))
    assert sizes[0] == sizes[1]


def test_support_and_query_get_different_dropout_masks(batch):
    learner = make_learner(model="maml", dropout=0.3)
    state, features = learner.read_support(learner.start_step(batch.images, tf.constant(SEED)), batch.images)
    assert not np.allclose(learner.read_query(state, batch.images), features, atol=1e-2)
