"""The options behind the better recipes."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from tfmeta.data.episodes import Episode, Mixture
from tfmeta.engine.optimizers import optimizer_for
from tfmeta.methods import build_learner, settings_for
from tfmeta.nets.brightness import scale_pixels
from tfmeta.nets.framing import align, magnify
from tfmeta.nets.jitter import jitter


def test_every_image_takes_one_turn_as_support_in_its_own_class(glyphs):
    _, tasks, _ = Mixture([glyphs], Episode(3, 1, 2), 1, 0, 0, take_turns=True).batch(0)
    classes = np.array([0, 1, 2, 0, 0, 1, 1, 2, 2])
    assert sorted(tasks.support.ravel()) == list(range(9))
    assert (np.sort(np.hstack([tasks.support, tasks.query])) == np.arange(9)).all()
    assert (classes[tasks.support] == tasks.support_labels.argmax(-1)).all()
    assert (classes[tasks.query] == tasks.query_labels.argmax(-1)).all()


def test_a_class_is_mirrored_and_inverted_as_a_whole(glyphs):
    plain, changed = (Mixture([glyphs], Episode(150, 1, 2), 1, 0, 0, a).example() for a in ((), ("mirror", "invert")))
    used = set()
    for before, after in zip(plain, changed, strict=True):
        turns = [np.rot90(side, count, (1, 2)) for side in (before, before[:, ::-1]) for count in range(4)]
        used.add([(form == after).all() for form in (*turns, *(255 - turn for turn in turns))].index(True))
    assert len(used) == 16


def test_jitter_stays_within_a_third_of_a_radian_and_a_quarter_of_the_size():
    rows, columns = np.indices((28, 28), np.float32)
    warped = jitter(tf.constant(np.stack([np.dstack([columns, rows])] * 500)), tf.constant([0, 0])).numpy()
    across, down = warped[:, 14, 15] - warped[:, 14, 14], warped[:, 15, 14] - warped[:, 14, 14]
    rotation = np.arctan2(across[:, 1], across[:, 0])
    shear = np.arctan2(down[:, 0], down[:, 1]) + rotation
    for values, limit in ((rotation, 0.3), (shear, 0.3), (np.log(np.hypot(*across.T)), np.log(1.25))):
        assert limit / 2 < np.abs(values).max() < limit


def test_cosine_logits_are_scaled_cosines_to_the_mean_direction():
    learner = build_learner(settings_for(cosine=True, filters=4, growth=2))
    images = np.random.default_rng(0).integers(0, 256, (5, 28, 28, 1), np.uint8)
    features = learner.embed(learner.start(), images).numpy()
    assert features.shape == (5, 32)
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    means = np.stack([units[0], (units[1] + units[2]) / np.linalg.norm(units[1] + units[2])])
    logits = learner((images[:3], np.eye(2, dtype=np.float32)[[0, 1, 1]], images[3:]))
    np.testing.assert_allclose(logits, 10 * units[3:] @ means.T, atol=1e-4)


def test_muon_steps_a_kernel_along_its_gradients_singular_vectors():
    kernel, gradient = (
        tf.Variable(tf.zeros([3, 3, 4, 5])),
        np.random.default_rng(0).normal(size=(36, 5)) * [1, 2, 4, 8, 16],
    )
    optimizer = optimizer_for(settings_for(optimizer="muon", schedule="constant", learning_rate=1.0))
    optimizer.apply([tf.constant(gradient.reshape(3, 3, 4, 5), tf.float32)], [kernel])
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    assert left.T @ kernel.numpy().reshape(36, 5) @ right.T / (0.2 * 6) == pytest.approx(-np.eye(5), abs=0.35)


def test_a_photograph_is_only_flipped_and_each_on_its_own(glyphs):
    plain = Mixture([glyphs], Episode(30, 1, 2), 1, 0, 0).example()
    changed = Mixture([glyphs], Episode(30, 1, 2), 1, 0, 0, ("mirror", "invert"), photos=[0]).example()
    kept, flipped = ((changed == form).all((2, 3, 4)) for form in (plain, plain[:, :, :, ::-1]))
    assert (kept | flipped).all()
    assert ((~kept).any(1) & (~flipped).any(1)).any()


def test_a_nudge_turns_no_line():
    rows, columns = np.indices((28, 28), np.float32)
    warped = jitter(tf.constant(np.stack([np.dstack([columns, rows])] * 50)), tf.constant([0, 0]), False).numpy()
    across, down = warped[:, 14, 15] - warped[:, 14, 14], warped[:, 15, 14] - warped[:, 14, 14]
    np.testing.assert_allclose([across[:, 1], down[:, 0], across[:, 0] - down[:, 1]], 0, atol=1e-4)
    assert across[:, 0].std() > 0.05


@pytest.mark.parametrize("paper", [0, 255])
def test_aligning_undoes_a_shift_a_scale_and_a_shear_but_leaves_a_photograph(paper):
    rows, columns = np.indices((64, 64)) - 31.5

    def drawing(down, across):
        blobs = sum(np.exp(-((down - r) ** 2 + (across - c) ** 2) / 8) for r, c in ((-7, -5), (-6, 6), (7, 1)))
        return np.abs(paper - 200 * blobs)

    plain, warped = drawing(rows, columns), drawing((rows - 4) / 1.3, (columns + 0.5 * rows - 3) / 1.3)
    photograph = ndimage.gaussian_filter(np.random.default_rng(0).uniform(0, 255, (64, 64)), 2)
    images = np.stack([plain, warped, photograph, np.full((64, 64), paper)]).astype(np.float32)[..., None]
    aligned = align(tf.constant(images)).numpy()
    assert np.abs(aligned[0] - aligned[1]).max() < 15 < 150 < np.abs(plain - warped).max()
    np.testing.assert_allclose(ndimage.center_of_mass(np.abs(aligned[1, ..., 0] - paper)), 31.5, atol=0.1)
    np.testing.assert_array_equal(aligned[2:], images[2:])


def test_magnifying_and_local_contrast_match_scipy():
    images = np.random.default_rng(0).uniform(0, 255, (2, 28, 28, 3)).astype(np.float32)
    larger = ndimage.affine_transform(images, np.diag([1, 0.5, 0.5, 1]), [0, 6.75, 6.75, 0], order=1)
    np.testing.assert_allclose(magnify(tf.constant(images), 2), larger, atol=1e-3)

    def blur(x):
        weighed, weights = (ndimage.gaussian_filter(y, 2, mode="constant", radius=27, axes=(1, 2)) for y in (x, x**0))
        return weighed / weights

    x = images / images.std((1, 2, 3), keepdims=True)
    x -= blur(x)
    ours = scale_pixels(tf.constant(images), tf.float32, settings_for(local_contrast=True))
    np.testing.assert_allclose(ours, x / np.sqrt(blur(x**2) + 0.05), atol=1e-3)


def test_zoom_joins_the_features_of_three_views_in_testing_only():
    plain, zoomed = (build_learner(settings_for(filters=4, zoom=zoom)) for zoom in (1, 4))
    images = tf.constant(np.random.default_rng(0).integers(0, 256, (5, 28, 28, 1), np.uint8))
    views = np.hstack([plain.embed(plain.start(), magnify(images, factor)) for factor in (1, 2, 4)])
    np.testing.assert_allclose(zoomed.embed(zoomed.start(), images) * 3**0.5, views, atol=1e-5)
    assert zoomed.embed(zoomed.start_step(images, tf.constant([0, 0])), images).shape == (5, 4)


def test_a_closely_cropped_drawing_is_aligned_against_its_true_background():
    frame = np.full((1, 28, 28, 1), 200, np.float32)
    frame[:, 3:-3, 3:-3] = 0
    aligned = align(tf.constant(frame)).numpy()[0, ..., 0]
    assert (aligned[0, 0], aligned[14, 14]) == (0, 0)
    assert aligned.max() > 150
