"""The backbone's fast paths, against stock Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfmeta.nets import first_block, norm, pooling, small_conv
from tfmeta.nets.conv4 import Conv4
from tfmeta.settings import Settings


def stock_network(backbone, shape):
    layers = []
    for _ in backbone.blocks:
        layers += [
            keras.layers.Conv2D(4, 3, padding="same", use_bias=False),
            keras.layers.BatchNormalization(epsilon=norm.EPSILON, momentum=0),
            keras.layers.ReLU(),
            keras.layers.MaxPool2D(),
        ]
    if backbone.settings.keep_map:
        layers[-1] = keras.layers.Rescaling(1 / 3)
    network = keras.Sequential([keras.Input(shape), keras.layers.Rescaling(1 / 255), *layers, keras.layers.Flatten()])
    pairs = zip(backbone.draw(), backbone.running_moments(), strict=True)
    network.set_weights([value.numpy() for weights, moments in pairs for value in (*weights, *moments)])
    return network


def scrambled_backbone(random, **settings):
    backbone = Conv4(Settings(filters=4, **settings))
    for block in backbone.blocks:
        for variable in (block.gamma, block.beta, block.running_mean):
            variable.assign(random.normal(size=4))  # gamma of both signs: pooling must come after scaling
        block.running_variance.assign(random.uniform(0.5, 2, 4))
    return backbone


@pytest.mark.parametrize("own_moments", [True, False])
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("size", "color", "keep_map"), [(28, False, False), (17, False, False), (34, True, False), (28, False, True)]
)
def test_values_and_gradients_match_stock_layers(size, color, keep_map, fused, own_moments):
    random = np.random.default_rng(size)
    backbone = scrambled_backbone(random, image_size=size, color=color, keep_map=keep_map)
    images = random.integers(0, 256, (40, size, size, 3 if color else 1)).astype(np.uint8)
    stock, weights = stock_network(backbone, images.shape[1:]), backbone.draw()
    direction = random.normal(size=(40, backbone.width)).astype(np.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        ours, _ = backbone.apply(weights, images, None if own_moments else backbone.running_moments(), fused=fused)
        theirs = stock(images, training=own_moments)
    np.testing.assert_allclose(ours, theirs, atol=2e-4)
    expected = tape.gradient(theirs, stock.trainable_variables, direction)
    for actual, wanted in zip(tf.nest.flatten(tape.gradient(ours, weights, direction)), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-3 * np.abs(wanted).max() + 1e-4)


def test_the_fused_first_block_is_right_across_its_chunks():
    random = np.random.default_rng(0)
    images, kernel, shift = (np.float32(random.normal(size=size)) for size in ((99, 28, 28, 1), (3, 3, 1, 32), 32))
    weights = [tf.constant(kernel), tf.constant(shift)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        ours = first_block.fused_convolve_and_pool(first_block.windows_of(tf.constant(images)), *weights)
        stock = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, weights[0], 1, "SAME") + weights[1]), 2, 2, "VALID")
        losses = [tf.reduce_mean(y**2) for y in (ours, stock)]
    np.testing.assert_allclose(ours, tf.reshape(stock, ours.shape), atol=1e-5)
    for actual, wanted in zip(*(tape.gradient(loss, weights) for loss in losses), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_calibration_finds_the_moments_that_stock_layers_measure():
    random = np.random.default_rng(0)
    backbone = scrambled_backbone(random)
    images = random.integers(0, 256, (8, 28, 28, 1)).astype(np.uint8)
    stock = stock_network(backbone, images.shape[1:])
    stock(images, training=True)
    backbone.store_moments([backbone.apply(backbone.draw(), images, fused=True)[1]])
    for ours, theirs in zip(tf.nest.flatten(backbone.running_moments()), stock.non_trainable_weights, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-3, atol=1e-5)


@given(st.integers(1, 5), st.integers(1, 6), st.integers(0, 1000))
def test_merged_moments_are_those_of_the_whole(parts, rows, seed):
    values = np.random.default_rng(seed).normal(3, 2, (parts, rows, 2))
    merged = norm.merge([norm.moments_of(tf.constant(part)) for part in values])
    np.testing.assert_allclose(merged, [values.mean((0, 1)), values.var((0, 1))], atol=1e-12)


@given(st.integers(2, 9), st.integers(2, 9), st.integers(1, 3))
def test_pooling_by_selection_is_max_pooling(height, width, channels):
    x = np.random.default_rng(height).normal(size=(2, height, width, channels)).astype(np.float32)
    np.testing.assert_array_equal(pooling.pool_by_selection(tf.constant(x)), tf.nn.max_pool2d(x, 2, 2, "VALID"))


def test_variational_kernels_sample_their_posterior_and_test_with_its_mean():
    backbone = Conv4(Settings(beta=1e-3, rho=-1.0))
    mean = backbone.blocks[1].kernel.mean.numpy()
    np.testing.assert_array_equal(backbone.draw()[1].kernel, mean)
    first, again, other = (backbone.draw(tf.constant([0, step]))[1].kernel - mean for step in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.std(first) == pytest.approx(np.log1p(np.exp(-1)), rel=0.03)
    assert abs(np.corrcoef(np.ravel(first), np.ravel(other))[0, 1]) < 0.05


def test_dropout_drops_its_share_in_training_only():
    backbone = Conv4(Settings(dropout=0.5))
    for block in backbone.blocks:
        block.beta.assign(np.full(32, 10.0))  # no zeros from the ReLU
    images = np.random.default_rng(0).integers(0, 256, (64, 28, 28, 1))
    assert np.mean(backbone.apply(backbone.draw(), images)[0] == 0) == 0
    noisy, _ = backbone.apply(backbone.draw(), images, seed=tf.constant([1, 2]))
    assert np.mean(noisy == 0) == pytest.approx(0.5, abs=0.05)


@given(st.integers(1, 3), st.integers(1, 6), st.integers(1, 4))
def test_the_small_convolution_has_the_stock_ones_first_and_second_derivatives(batch, size, channels):
    random = np.random.default_rng(size)
    shapes = (batch, size, size + 1, channels), (3, 3, channels, 2)
    inputs = [tf.constant(random.normal(size=shape), tf.float32) for shape in shapes]

    def derivatives(convolve):
        with tf.GradientTape() as outer:
            outer.watch(inputs)
            with tf.GradientTape() as inner:
                inner.watch(inputs)
                loss = tf.reduce_sum(tf.sin(convolve(*inputs)))
            first = inner.gradient(loss, inputs)
            length = sum(map(tf.nn.l2_loss, first))
        return first + outer.gradient(length, inputs)

    stock = derivatives(lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"))
    for actual, wanted in zip(derivatives(small_conv.convolve), stock, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())
