"""The ARM methods against the appendix's equations, written with stock layers."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfmeta.data.task import Batch, Task
from tfmeta.engine.gradients import MetaGradient
from tfmeta.methods import build_learner, settings_for
from tfmeta.methods.learner import cross_entropy
from tfmeta.nets import norm, wide_conv

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 5, 20, 20, 1)).astype(np.uint8)
IMAGES[1] //= 3  # a darker group
LABELS = np.eye(3, dtype=np.float32)[np.arange(10).reshape(2, 5) % 3]
PLACES = np.arange(10).reshape(2, 5)
BATCH = Batch(IMAGES.reshape(10, 20, 20, 1), Task(PLACES[:, :0], LABELS[:, :0], PLACES, LABELS), PLACES // 5 * 2)
SEED = tf.constant([0, 0])


def make(model, **given):
    learner = build_learner(settings_for(model=model, filters=6, image_size=20, classes=3, groups=3, **given))
    learner.store([learner.measure(IMAGES)])
    return learner


def stock_blocks(x, weights, padded):
    for index, (kernel, gamma, beta) in enumerate(weights):
        x = tf.nn.conv2d(x, kernel, 1, "SAME" if index < padded else "VALID")
        x = tf.nn.relu(tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), beta, gamma, norm.EPSILON))
        x = x if index < padded else keras.layers.MaxPool2D()(x)
    return x


def stock_logits(x, state, padded=2):
    (hidden, hidden_bias), (output, output_bias) = state["head"]
    features = tf.reduce_mean(stock_blocks(x, state["body"], padded), [1, 2])
    return tf.nn.relu(features @ hidden + hidden_bias) @ output + output_bias


def stock_cml(x, state):
    contexts = tf.nn.conv2d(stock_blocks(x, state["context_body"], 2), state["context_kernel"], 1, "SAME")
    means = tf.reduce_mean(tf.reshape(contexts, [2, 5, 20, 20, -1]), 1)
    return stock_logits(tf.concat([x, tf.repeat(means, 5, 0)], -1), state, padded=0)


def stock_bn(x, state, padded=2):
    return tf.concat([stock_logits(group, state, padded) for group in tf.split(x, 2)], 0)


@pytest.mark.parametrize(
    ("model", "backbone", "stock"),
    [
        ("erm", "convnet", stock_logits),
        ("arm_bn", "convnet", stock_bn),
        ("arm_bn", "convnet_small", functools.partial(stock_bn, padded=0)),
        ("arm_cml", "convnet_small", stock_cml),
    ],
)
def test_a_training_step_matches_the_plain_network(model, backbone, stock):
    learner = make(model, backbone=backbone)
    learner.backbone.blocks[0].gamma.assign([1, -0.5, 2, -1, 0.3, 1])  # a negative scale reverses what pooling picks
    gradients, figures = tf.function(MetaGradient(learner).__call__)(BATCH, SEED)
    with tf.GradientTape() as tape:
        loss = cross_entropy(LABELS.reshape(10, 3), stock(np.float32(BATCH.images) / 255, learner.start()))
    assert float(figures["loss"]) == pytest.approx(float(loss), rel=1e-5)
    for actual, wanted in zip(gradients, tape.gradient(loss, learner.trainable_variables), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-3 * np.abs(wanted).max())


@pytest.mark.parametrize(("size", "count"), [(24, 32), (90, 5)])  # the second in tiles
def test_a_wide_network_takes_the_spectral_path_to_the_same_logits(monkeypatch, size, count):
    learner = build_learner(settings_for(model="arm_bn", filters=32, image_size=size, classes=3))
    images = np.random.default_rng(0).integers(0, 256, (count, size, size, 1)).astype(np.uint8)
    monkeypatch.delattr(wide_conv, "direct")
    np.testing.assert_allclose(
        tf.function(learner)(images), stock_logits(np.float32(images) / 255, learner.start()), atol=1e-4
    )


def test_a_few_images_take_the_plain_first_block_to_the_same_logits():
    learner, few = make("arm_bn"), IMAGES[0][:2]
    np.testing.assert_allclose(learner(few), stock_logits(np.float32(few) / 255, learner.start()), atol=1e-4)


def test_arm_ll_takes_one_step_on_the_norm_of_the_learned_loss():
    learner, x = make("arm_ll"), np.float32(IMAGES[0]) / 255
    state = learner.start()
    weights = {part: state[part] for part in ("body", "head")}
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = tf.norm(learner.loss_net.apply(state["loss_net"], stock_logits(x, weights)))
    stepped = tf.nest.map_structure(lambda w, g: w - 0.1 * g, weights, tape.gradient(loss, weights))
    np.testing.assert_allclose(learner(IMAGES[0]), stock_logits(x, stepped), atol=1e-5)
    assert np.abs(stock_logits(x, stepped) - stock_logits(x, weights)).max() > 1e-4


@pytest.mark.parametrize("backbone", ["convnet", "convnet_small"])
def test_arm_lls_meta_gradient_matches_finite_differences(backbone):
    learner = make("arm_ll", inner_rate=2.0, backbone=backbone)
    gradients, _ = tf.function(MetaGradient(learner).__call__)(BATCH, SEED)
    variables, random = learner.trainable_variables, np.random.default_rng(0)
    with tf.GradientTape() as tape:
        state = learner.start_step(BATCH.images, SEED)
    del state["seed"]
    direction = tf.nest.map_structure(lambda value: np.float32(random.normal(size=value.shape)), state)
    along = tape.gradient(state, variables, direction)  # the same direction, variable by variable

    def loss(step):
        moved = tf.nest.map_structure(lambda w, d: tf.cast(w, tf.float64) + step * np.float64(d), state, direction)
        logits = tf.concat([learner.fold(moved | {"seed": SEED}, group[None])[1] for group in IMAGES], 0)
        return float(cross_entropy(np.float64(LABELS), logits))

    slope = sum(np.sum(gradient * d) for gradient, d in zip(gradients, along, strict=True))
    assert slope == pytest.approx((loss(1e-8) - loss(-1e-8)) / 2e-8, rel=2e-3)


def test_drnn_weighs_groups_by_their_exponentiated_losses():
    learner, logits = make("drnn", robust_rate=0.5), np.float32(np.random.default_rng(0).normal(size=(2, 5, 3)))
    first, last = (float(cross_entropy(labels, scores)) for labels, scores in zip(LABELS, logits, strict=True))
    losses, weights = np.array([first, 0, last]), np.ones(3)  # the middle group is absent
    for _ in range(2):
        weights = weights * np.exp(0.5 * losses) / np.sum(weights * np.exp(0.5 * losses))
        assert float(
            learner.objective(learner.start_step(BATCH.images, tf.constant([0, 0])), BATCH, logits)
        ) == pytest.approx(weights @ losses, rel=1e-5)


def streamed(learner, images):
    state = learner.start_stream()
    for image in images:
        state = learner.adapt(state, image[None])
    return state


def test_arm_cmls_streamed_context_is_the_batch_context():
    learner = make("arm_cml")
    batch = learner.adapt(learner.start(), IMAGES[0])
    np.testing.assert_allclose(streamed(learner, IMAGES[0])["context"], batch["context"], atol=1e-5)


def test_the_training_context_stands_in_for_examples_that_have_yet_to_come():
    learner = make("arm_cml", stream_prior=4)
    own = learner.adapt(learner.start(), IMAGES[0, :1])["context"]
    expected = (own + 3 * learner.start()["context"]) / 4
    np.testing.assert_allclose(streamed(learner, IMAGES[0, :1])["context"], expected, atol=1e-5)


@pytest.mark.parametrize("backbone", ["convnet", "convnet_small"])
def test_arm_bns_streamed_first_layer_has_the_batch_moments(backbone):
    learner = make("arm_bn", stream_prior=0, backbone=backbone)
    state = streamed(learner, IMAGES[0])
    np.testing.assert_allclose(state["moments"][0], learner.adapt(learner.start(), IMAGES[0])["moments"][0], atol=1e-5)


def test_a_moving_average_forgets_the_old_group():
    learner = make("arm_cml", stream_memory=2)
    old, new = (learner.adapt(learner.start(), group[:1])["context"] for group in IMAGES)
    state = streamed(learner, [IMAGES[0, 0]] * 9 + [IMAGES[1, 0]] * 3)
    np.testing.assert_allclose(state["context"], old / 8 + new * 7 / 8, atol=1e-5)


@pytest.mark.parametrize("model", ["arm_cml", "arm_bn", "arm_ll"])
def test_a_long_stream_keeps_one_graph_and_a_state_of_one_size(model):
    learner = make(model, batch_size=5)
    fold, state, sizes, logits = tf.function(learner.fold), learner.start_stream(), [], []
    for index in range(200):
        state, latest = fold(state, IMAGES[:1, index % 5, None])
        logits.append(latest)
        sizes.append(sum(value.shape.num_elements() for value in tf.nest.flatten(state)))
    assert len(set(sizes)) == 1
    assert fold.experimental_get_tracing_count() <= 2  # the first example, and all the others
    np.testing.assert_allclose(logits[199], logits[99], atol=0.02)


@pytest.mark.parametrize("backbone", ["convnet", "convnet_small"])
def test_arm_lls_stream_takes_the_batch_step_on_a_whole_batch_and_stays_there(backbone):
    learner = make("arm_ll", batch_size=5, stream_prior=0, backbone=backbone)
    state, batch = learner.start_stream(), learner.adapt(learner.start(), IMAGES[0])
    for _ in range(2):
        state = learner.adapt(state, IMAGES[0])
        for ours, wanted in zip(*(tf.nest.flatten([s["body"], s["head"]]) for s in (state, batch)), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-6)


def test_ttts_streamed_weights_are_the_mean_of_each_examples_own():
    learner = make("ttt", inner_rate=0.5)
    each = [learner.adapt(learner.start(), image[None])["body"][0].kernel for image in IMAGES[0]]
    np.testing.assert_allclose(streamed(learner, IMAGES[0])["body"][0].kernel, np.mean(each, 0), atol=1e-6)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_blended_moments_are_those_of_the_whole(old, new, seed):
    values = np.random.default_rng(seed).normal(3, 2, (old + new, 2))
    blended = norm.blend(*(norm.moments_of(tf.constant(part)) for part in np.split(values, [old])), new / (old + new))
    np.testing.assert_allclose(blended, [values.mean(0), values.var(0)], atol=1e-12)


@pytest.mark.parametrize("kernel_of", [wide_conv.spectral, wide_conv.tiled, wide_conv.by_patches, wide_conv.direct])
@given(st.integers(5, 15), st.integers(1, 6), st.integers(1, 4), st.sampled_from([0, 2]))
def test_wide_convolutions_match_the_stock_one(kernel_of, size, batch, channels, pad):
    size *= 7 if kernel_of is wide_conv.tiled else 1
    random = np.random.default_rng(size)
    inputs = [
        tf.constant(random.normal(size=s), tf.float32) for s in ((batch, size, size, channels), (5, 5, channels, 2))
    ]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        ours = tf.transpose(kernel_of(tf.transpose(inputs[0], [1, 2, 0, 3]), inputs[1], pad), [2, 0, 1, 3])
        stock = tf.nn.conv2d(*inputs, 1, "SAME" if pad else "VALID")
    np.testing.assert_allclose(ours, stock, atol=1e-4)
    for actual, wanted in zip(tape.gradient(ours, inputs, stock), tape.gradient(stock, inputs, stock), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.abs(wanted).max())


def test_ttt_steps_its_backbone_down_the_loss_of_predicting_quarter_turns():
    learner, x = make("ttt", inner_rate=0.5), np.float32(IMAGES[0]) / 255
    state = learner.start()
    turned = np.concatenate([np.rot90(x, turns, (1, 2)) for turns in range(4)])
    with tf.GradientTape() as tape:
        tape.watch(state["body"])
        logits = stock_logits(turned, state | {"head": state["turn_head"]})
        loss = cross_entropy(np.eye(4, dtype=np.float32).repeat(5, 0), logits)
    body = tf.nest.map_structure(lambda w, g: w - 0.5 * g, state["body"], tape.gradient(loss, state["body"]))
    np.testing.assert_allclose(learner(IMAGES[0]), learner.classify(state | {"body": body}, IMAGES[0]), atol=1e-5)
    assert np.abs(learner(IMAGES[0]) - learner.classify(state, IMAGES[0])).max() > 1e-4


@pytest.mark.parametrize("q", [0, 2])
def test_qfedavg_follows_the_rule_of_li_et_al(q):
    learner, rate = make("qfedavg", q=q, inner_steps=2, inner_rate=0.5), 0.5
    step, _ = tf.function(MetaGradient(learner).__call__)(BATCH, SEED)
    variables, start = learner.trainable_variables, learner.get_weights()
    deltas, bounds = [], []
    for x, y in zip(np.float32(IMAGES) / 255, LABELS, strict=True):
        before, client_loss = [v.numpy() for v in variables], float(cross_entropy(y, stock_logits(x, learner.start())))
        for part in (slice(0, None, 2), slice(1, None, 2)):
            with tf.GradientTape() as tape:
                loss = cross_entropy(y[part], stock_logits(x[part], learner.start()))
            keras.optimizers.SGD(rate).apply(tape.gradient(loss, variables), variables)
        change = (
            np.concatenate([np.ravel(old - new.numpy()) for old, new in zip(before, variables, strict=True)]) / rate
        )
        deltas.append(client_loss**q * change)
        bounds.append(q * client_loss ** (q - 1) * np.sum(change**2) + client_loss**q / rate)
        learner.set_weights(start)
    np.testing.assert_allclose(np.concatenate([np.ravel(part) for part in step]), sum(deltas) / sum(bounds), atol=1e-4)
