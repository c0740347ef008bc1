"""Groups for data whose groups are unknown. A VAE learns them from the training images and labels."""

import dataclasses

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image

from tfmeta.atomic import replacing
from tfmeta.data.groups import Grouped, GroupSampler
from tfmeta.engine import checkpoint
from tfmeta.engine.evaluator import pieces
from tfmeta.engine.plan import Plan, Tests
from tfmeta.nets.vae import GroupVAE
from tfmeta.run_folder import RunFolder, write_csv
from tfmeta.settings import Settings

_MOST_STEPS, _BATCH, _RATE = 2000, 128, 0.002
_FIRST_KL_WEIGHT = 10  # it falls to 1. Assignments stay soft at first, so that no group is left empty
_RAREST_SHARE = 0.01  # keeps a few outliers from taking over
_CLASSES_SHOWN = 20


def learn_groups(plan: Plan, folder: RunFolder) -> Plan:
    """The plan with learned groups for training, and for any test that has none of its own."""
    settings, sampler = plan.config.settings, plan.training
    assert isinstance(sampler, GroupSampler)
    is_new = not folder.vae.exists()
    vae = _fit(settings, sampler.grouped) if is_new else load_vae(settings, folder)
    learned = _regroup(vae, sampler.grouped)
    if is_new:
        pairs = pd.DataFrame({"learned": learned.data.index["group"], "group": sampler.grouped.data.index["group"]})
        write_csv(folder.learned_groups, pairs.groupby(list(pairs)).size().reset_index(name="images"))
        with replacing(folder.vae_samples) as partial:
            _samples(vae, settings).save(partial)
        checkpoint.save(folder.vae, checkpoint.Progress(), vae.weights)
    validation, tests = (group_tests(vae, tests) for tests in (plan.validation, plan.tests))
    return dataclasses.replace(train_on(plan, learned.groups), validation=validation, tests=tests)


def train_on(plan: Plan, groups: np.ndarray) -> Plan:
    """The plan with these numbers as the training images' groups."""
    settings, sampler = plan.config.settings, plan.training
    assert isinstance(sampler, GroupSampler)
    grouped = sampler.grouped.with_groups([f"{number:04}" for number in groups])
    return dataclasses.replace(
        plan, training=GroupSampler(grouped, settings.sampler, settings.tasks, settings.batch_size, settings.seed)
    )


def group_tests(vae: GroupVAE, tests: Tests) -> Tests:
    return [_regroup(vae, t) if isinstance(t, Grouped) and not t.data.has_groups else t for t in tests]


def _fit(settings: Settings, data: Grouped) -> GroupVAE:
    vae, optimizer = GroupVAE(settings), keras.optimizers.Adam(_RATE)
    optimizer.build(vae.trainable_variables)

    @tf.function(jit_compile=True, autograph=False)
    def update(gradients: list[tf.Tensor]) -> None:
        optimizer.apply(gradients)

    @tf.function(autograph=False)
    def step(images: tf.Tensor, labels: tf.Tensor, kl_weight: tf.Tensor, seed: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = vae.negative_bound(images, labels, kl_weight, seed)
        update(tape.gradient(loss, vae.trainable_variables))

    kl_weights = np.geomspace(_FIRST_KL_WEIGHT, 1, min(_MOST_STEPS, 10 * settings.steps + 1), dtype=np.float32)
    random = np.random.default_rng([settings.seed, 3])
    batches = random.choice(len(data.labels), (len(kl_weights), _BATCH), p=chances(vae, data))
    vae.centre_on(data.data.images(batches[:8].ravel()))
    for number, (batch, kl_weight) in enumerate(zip(batches, kl_weights, strict=True)):
        labels, seed = tf.one_hot(data.labels[batch], data.classes), np.array([settings.seed, number], np.int32)
        step(data.data.images(batch), labels, tf.constant(kl_weight), seed)
    return vae


def chances(vae: GroupVAE, data: Grouped) -> np.ndarray:
    """How often to draw each image: the less it looks like the mean of its class, the more often.

    Drawn evenly, the common styles use up all the groups, and the rare ones share one.
    """
    batches = pieces(np.arange(len(data.labels)), 8 * _BATCH)

    def directions(batch: np.ndarray) -> tf.Tensor:
        return tf.math.l2_normalize(vae.flat(data.data.images(batch)), -1)

    means = sum(tf.math.unsorted_segment_sum(directions(b), data.labels[b], data.classes) for b in batches)
    likeness = np.concatenate([tf.reduce_sum(directions(b) * tf.gather(means, data.labels[b]), -1) for b in batches])
    weights = 1 / (pd.Series(likeness).groupby(data.labels).rank(pct=True).to_numpy() + _RAREST_SHARE)
    return weights / weights.sum()


def load_vae(settings: Settings, folder: RunFolder) -> GroupVAE:
    vae = GroupVAE(settings)
    checkpoint.restore(folder.vae, vae.weights)
    return vae


def _regroup(vae: GroupVAE, grouped: Grouped) -> Grouped:
    batches = (grouped.data.images(batch) for batch in pieces(np.arange(len(grouped.labels)), _BATCH))
    numbers = np.concatenate([np.argmax(vae.encode(images), -1) for images in batches])
    return grouped.with_groups([f"learned_{number:02}" for number in numbers])


def _samples(vae: GroupVAE, settings: Settings) -> Image.Image:
    """The decoder's mean image, with a row for each group and a column for each class."""
    groups, labels = np.indices((settings.learn_groups, min(settings.classes, _CLASSES_SHOWN)))
    means = tf.sigmoid(vae.decode(tf.one_hot(groups, settings.learn_groups), tf.one_hot(labels, settings.classes)))
    sheet = np.vstack([np.hstack(row) for row in np.reshape(means, (*groups.shape, *vae.image_shape))])
    return Image.fromarray(np.uint8(255 * sheet).squeeze())
