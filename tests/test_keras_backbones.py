"""Keras models as backbones, against the same models called in the stock way."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from test_arm import BATCH, IMAGES, SEED

from tfmeta.data.episodes import Episode
from tfmeta.data.task import Batch
from tfmeta.engine.gradients import MetaGradient
from tfmeta.engine.jobs import build_evaluator
from tfmeta.engine.plan import plan_run
from tfmeta.engine.trainer import Trainer
from tfmeta.errors import InputError
from tfmeta.methods import build_learner, settings_for

PIXELS = np.float32(IMAGES) / 255


def network(middle=layers.BatchNormalization, activation="relu"):
    keras.utils.set_random_seed(0)
    inner = keras.Sequential([layers.Conv2D(4, 3, activation=activation), middle()])
    return keras.Sequential([layers.Conv2D(4, 3, 2), layers.BatchNormalization(), inner, layers.AveragePooling2D(2)])


def make(model, backbone, **given):
    return build_learner(settings_for(model=model, backbone="own", image_size=20, classes=3, **given), backbone)


def test_erm_uses_the_stored_moments_and_arm_bn_each_groups_own():
    backbone = network()
    for model, training in (("erm", False), ("arm_bn", True)):
        learner = make(model, backbone)
        state = learner.start()
        _, ours = tf.function(learner.fold)(state, IMAGES)
        stock = [learner.head.apply(state["head"], np.mean(backbone(x, training=training), (1, 2))) for x in PIXELS]
        np.testing.assert_allclose(ours, stock, atol=1e-5)


def test_the_first_convolution_is_widened_by_repeating_its_filters():
    backbone = network()
    learner = make("arm_cml", backbone, context_channels=2, filters=4)
    state = learner.adapt(learner.start(), IMAGES[0])
    summed = PIXELS[0] + np.sum(state["context"][:, :, 0, 0], -1, keepdims=True)
    stock = learner.head.apply(state["head"], np.mean(backbone(summed), (1, 2)))
    np.testing.assert_allclose(learner(IMAGES[0]), stock, atol=1e-5)


@pytest.mark.parametrize("first_order", [False, True])
def test_mamls_gradient_through_a_users_network_is_of_the_order_asked_for(first_order):
    learner = make("maml", network(activation="tanh"), way=2, inner_steps=2, inner_rate=1.0, first_order=first_order)
    batch = Batch(BATCH.images, Episode(2, 2, 3).task(np.array([[0, 1, 5, 6, 2, 3, 4, 7, 8, 9]])))
    gradient = tf.function(MetaGradient(learner).__call__)
    kernel = learner.backbone.model.trainable_variables[0]
    (slope,) = [g for g, v in zip(gradient(batch, SEED)[0], learner.trainable_variables, strict=True) if v is kernel]
    start, losses = kernel.numpy(), []
    for step in (1e-3, -1e-3):
        kernel.assign(start + step * slope / np.linalg.norm(slope))
        losses.append(float(gradient(batch, SEED)[1]["loss"]))
    assert (np.linalg.norm(slope) == pytest.approx((losses[0] - losses[1]) / 2e-3, rel=0.01)) != first_order


class Boxed(layers.Layer):
    def __init__(self):
        super().__init__()
        self.norm = layers.BatchNormalization()

    def call(self, x):
        return self.norm(x)


@pytest.mark.parametrize(
    ("model", "backbone", "message"),
    [
        ("maml", lambda: network(lambda: layers.GroupNormalization(2)), "second derivatives.*group_normalization"),
        ("arm_ll", lambda: network(lambda: layers.Lambda(lambda x: x + tf.stop_gradient(x))), "second derivatives"),
        ("protonet", lambda: network(Boxed), "inside a custom layer"),
        ("arm_bn", lambda: keras.Sequential([layers.Conv2D(2, 3)]), "no trainable BatchNormalization"),
        ("arm_cml", lambda: keras.Sequential([layers.Flatten(), layers.Dense(2)]), "first Conv2D"),
        ("erm", lambda: keras.Sequential([layers.Conv2D(2, 33)]), "does not take images of 20 pixels"),
        ("erm", object, "must be a Keras 3 model"),
    ],
)
def test_a_backbone_that_cannot_be_adapted_is_refused(model, backbone, message):
    with pytest.raises(InputError, match=message):
        make(model, backbone())


def test_dropout_follows_the_steps_seed():
    learner = make("erm", network(lambda: layers.Dropout(0.5)))
    losses = [float(MetaGradient(learner)(BATCH, tf.constant([0, step]))[1]["loss"]) for step in (0, 0, 1)]
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize("model", ["drnn", "arm_cml", "arm_ll"])  # ERM's and ARM-BN's passes are parts of these
def test_resnet50_takes_real_steps(glyphs, model):
    """From scratch and on so few images its loss is very steep, so the rates are tiny."""
    given = {"backbone": "resnet50", "tasks": 1, "batch_size": 16, "filters": 4, "inner_rate": 1e-9, "robust_rate": 0}
    plan = plan_run({"model": model, "optimizer": "sgd", "learning_rate": 1e-7, **given}, Path())
    trainer = Trainer(build_evaluator(plan.config.settings), plan.training, [])
    assert 23e6 < trainer.learner.backbone.count_params() < 24e6
    tf.config.run_functions_eagerly(True)  # tracing so many layers takes longer than these steps
    try:
        first, second = (trainer.step(plan.training.batch(0), np.int32([0, 0])) for _ in range(2))
    finally:
        tf.config.run_functions_eagerly(False)
    expected_fall = 1e-8 * float(first["gradient_norm"]) ** 2  # warm-up starts from a tenth of the rate
    assert float(first["loss"] - second["loss"]) == pytest.approx(expected_fall, rel=0.5)


def test_a_pretrained_resnet_gives_keras_hubs_features(hub):
    preset = "hf://timm/resnet18.a1_in1k"
    learner = build_learner(settings_for(model="erm", backbone=preset, image_size=20, classes=3))
    images, state = IMAGES[0].repeat(3, -1), learner.start()
    scaled = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    stock = learner.head.apply(state["head"], np.mean(hub.models.Backbone.from_preset(preset)(scaled), (1, 2)))
    np.testing.assert_allclose(learner(images), stock, atol=1e-4)
