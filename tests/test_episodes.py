"""Episodes, their mixture and shifts."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tfmeta.data.episodes import Episode, EpisodeSampler, Mixture
from tfmeta.data.image_set import ImageSet
from tfmeta.data.shifts import SHIFTS, shifted
from tfmeta.errors import InputError


def make_set(classes, mark=0, order=None):
    """`classes` lists the sizes of each class's sources. An image's pixels are its class, source, copy and mark."""
    rows = [(c, s, i, mark) for c, sizes in enumerate(classes) for s, size in enumerate(sizes) for i in range(size)]
    rows = np.uint8(rows) if order is None else np.random.default_rng(order).permutation(np.uint8(rows))
    columns = {"label": rows[:, 0], "source": rows[:, 1], "digest": [row.tobytes().hex() for row in rows]}
    index = pd.DataFrame(columns).astype(str).assign(row=range(len(rows)))
    return ImageSet.of("made_up", rows.reshape(-1, 2, 2, 1), index)


def fields(images):
    return np.moveaxis(images.reshape(*images.shape[:-3], 4), -1, 0).astype(int)


def check_tasks(tasks, episode):
    (classes, sources, copies, marks), (query_classes, query_sources, query_copies, _) = map(fields, tasks[::2])
    for task in range(len(classes)):
        by_label = classes[task, :: episode.shot]
        assert len(set(by_label)) == episode.way
        assert len(set(marks[task])) == 1
        np.testing.assert_array_equal(by_label[tasks.support_labels[task].argmax(1)], classes[task])
        np.testing.assert_array_equal(by_label[tasks.query_labels[task].argmax(1)], query_classes[task])
        support = set(zip(classes[task], sources[task], strict=True))
        assert len(support) == len(copies[task])
        assert not support & set(zip(query_classes[task], query_sources[task], strict=True))
        queries = set(zip(query_classes[task], query_sources[task], query_copies[task], strict=True))
        assert len(queries) == episode.way * episode.query


episodes = st.builds(Episode, st.integers(2, 4), st.integers(1, 3), st.integers(1, 3))
layouts = st.lists(st.lists(st.integers(1, 4), min_size=6, max_size=8), min_size=4, max_size=7)


@given(layouts, episodes, st.integers(0, 99))
def test_classes_are_distinct_and_no_source_is_on_both_sides(classes, episode, seed):
    sampler = EpisodeSampler(make_set(classes), episode, seed, "test")
    check_tasks(episode.task(sampler.data.images(sampler.positions(range(245, 265)))), episode)


@given(layouts, episodes, st.integers(1, 7), st.sampled_from([0, 4]))
def test_a_mixture_gives_valid_tasks_and_equal_shares(classes, episode, tasks, pool):
    sets = [make_set(classes, mark=0), make_set(classes * 3, mark=1), make_set(classes, mark=2)]
    mixture, marks = Mixture(sets, episode, tasks, pool, seed=0), []
    for step in range(3):
        images, positions, _ = mixture.batch(step)
        check_tasks(positions.taken_from(images.__getitem__), episode)
        marks += list(fields(images[positions.support])[3, :, 0])
    assert np.bincount(marks).tolist() == [tasks] * 3


def test_an_episode_depends_on_seed_stream_and_index_but_not_on_file_order_or_history():
    def draw(indices, seed=0, stream="test", order=None):
        sampler = EpisodeSampler(make_set([[2] * 5] * 9, order=order), Episode(3, 1, 2), seed, stream)
        return sampler.data.images(sampler.positions(indices))

    np.testing.assert_array_equal(draw([700, 3], order=1), draw(range(1000))[[700, 3]])
    assert (draw([3]) != draw([3], seed=1)).any()
    assert (draw([3]) != draw([3], stream="val")).any()


def test_every_class_and_image_is_equally_likely_in_every_place():
    sampler = EpisodeSampler(make_set([[1] * 4] * 5), Episode(3, 2, 1), 0, "test")
    for place in sampler.positions(range(20_000)).T:
        np.testing.assert_allclose(np.bincount(place), 1000, rtol=0.13)


def test_too_few_classes_are_counted():
    with pytest.raises(InputError, match=r"has 3 classes for validation, too few for 5 ways. Use --test_way=3"):
        EpisodeSampler(make_set([[1] * 4] * 3), Episode(5, 1, 1), 0, "val")


def test_small_classes_are_named_with_their_counts():
    with pytest.raises(InputError, match=r"--shot=2 and --query=2: 2 \(10 of 2 objects\), 1 \(3\)\.$"):
        EpisodeSampler(make_set([[1] * 9, [1] * 3, [5, 5]]), Episode(2, 2, 2), 0, "train")


@pytest.mark.parametrize(("shift", "level"), [(name, level) for name in SHIFTS for level in SHIFTS[name].levels])
def test_shifts_match_scipy_and_fill_with_the_background(shift, level):
    image = np.pad(np.random.default_rng(0).integers(0, 256, (20, 20)), 4, constant_values=200)
    forward = np.array([[1, 0], [-math.tan(level), 1]]) if shift == "shear" else np.eye(2) * level
    inverse, centre = np.linalg.inv(forward), np.full(2, 13.5)
    expected = ndimage.affine_transform(image * 1.0, inverse, centre - inverse @ centre, order=1, cval=200)
    np.testing.assert_allclose(shifted(np.uint8(image)[None, ..., None], shift, level)[0, ..., 0], expected, atol=0.51)
