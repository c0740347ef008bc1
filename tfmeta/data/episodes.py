"""Few-shot episodes. Each is a pure function of (seed, stream, index), and is chosen without touching pixels."""

import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfmeta.data.image_set import SPLITS, ImageSet
from tfmeta.data.new_classes import as_new_classes
from tfmeta.data.task import Batch, Task
from tfmeta.errors import InputError

_BLOCK = 256  # episodes drawn at once from one generator
_CALIBRATION_BATCHES, _CALIBRATION_BATCH = 8, 128


class Episode(NamedTuple):
    way: int
    shot: int
    query: int

    def task(self, examples: np.ndarray) -> Task:
        """Cuts and labels examples [tasks, way * (shot + query), ...], in the order of `positions`."""
        identity = np.eye(self.way, dtype=np.float32)[None].repeat(len(examples), 0)
        support, query = np.split(examples, [self.way * self.shot], 1)
        return Task(support, identity.repeat(self.shot, 1), query, identity.repeat(self.query, 1))


def most_queries(data: ImageSet, shot: int) -> pd.Series:
    """For each class, the images that are left even if the support takes its `shot` largest sources."""
    sizes = data.index.groupby(["label", "source"]).size().sort_values(ascending=False)
    return sizes.where(sizes.groupby("label").cumcount() >= shot, 0).groupby("label").sum()


class EpisodeSampler:
    """Classes are distinct. Each support image has a source of its own, which no query shares."""

    def __init__(self, data: ImageSet, episode: Episode, seed: int, stream: str) -> None:
        _check(data, episode, stream)
        self.data, self.episode = data, episode
        self._key = [seed, zlib.crc32(stream.encode())]
        new_class = data.index["label"].ne(data.index["label"].shift()).to_numpy()
        new_source = new_class | data.index["source"].ne(data.index["source"].shift()).to_numpy()
        # The index is in runs of one class, and within them of one source.
        self._source_starts = np.flatnonzero(np.append(new_source, True))
        self._class_sources = np.flatnonzero(np.append(new_class[new_source], True))
        self._latest_block = (-1, np.empty(0, int))

    def positions(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """For each episode, positions in the data's index: the support class by class, then the queries."""
        blocks, offsets = np.divmod(indices, _BLOCK)
        chosen = np.empty((len(blocks), self.episode.way * (self.episode.shot + self.episode.query)), int)
        for block in np.unique(blocks):
            if block != self._latest_block[0]:
                self._latest_block = block, self._draw_block(np.random.default_rng([*self._key, block]))
            chosen[blocks == block] = self._latest_block[1][offsets[blocks == block]]
        return chosen

    def _draw_block(self, random: np.random.Generator) -> np.ndarray:
        way, shot, query = self.episode
        classes = _distinct(random, np.full(_BLOCK, len(self._class_sources) - 1), way).ravel()
        first, end = self._class_sources[classes], self._class_sources[classes + 1]
        sources = first[:, None] + _distinct(random, end - first, shot)
        starts = self._source_starts[sources]
        sizes = self._source_starts[sources + 1] - starts
        support = starts + random.integers(sizes)
        free = self._source_starts[end] - self._source_starts[first] - sizes.sum(1)
        queries = self._source_starts[first, None] + _distinct(random, free, query)
        for source in np.sort(sources).T[..., None]:  # step over the support's sources
            start, stop = self._source_starts[source], self._source_starts[source + 1]
            queries += (stop - start) * (queries >= start)
        return np.hstack([support.reshape(_BLOCK, -1), queries.reshape(_BLOCK, -1)])


class Mixture:
    """The training steps' tasks. Several data sets take turns, so that each has the same share.

    With a `pool`, a step draws one episode of that many classes from each set, and each task is a random
    choice of those classes. A shared backbone then meets many more pairs of classes for the same images.
    """

    def __init__(
        self,
        sets: Sequence[ImageSet],
        episode: Episode,
        tasks: int,
        pool: int,
        seed: int,
        augment: Collection[str] = (),
        take_turns: bool = False,
        photos: Collection[int] = (),
    ) -> None:
        """`photos` are the places in `sets` of those that hold photographs."""
        self._augment, self._take_turns = augment, take_turns
        self._are_photos = np.isin(np.arange(len(sets)), list(photos))
        self.episode, self._tasks, self._pool, self._seed = episode, tasks, pool, seed
        self._samplers = [
            EpisodeSampler(data, episode._replace(way=pool or episode.way), seed, "train") for data in sets
        ]

    def batch(self, step: int) -> Batch:
        count = len(self._samplers) if self._pool else self._tasks
        indices = np.arange(step * count, (step + 1) * count)
        turns = indices % len(self._samplers)
        parts = [s.data.images(s.positions(indices[turns == turn])) for turn, s in enumerate(self._samplers)]
        images = np.concatenate(parts)
        way, shot, query = self._samplers[0].episode
        classes = np.hstack([np.arange(len(images) * way).reshape(-1, way).repeat(each, 1) for each in (shot, query)])
        random, are_photos = np.random.default_rng([self._seed, step, 1]), self._are_photos[np.sort(turns), None]
        images = as_new_classes(images, classes, are_photos, self._augment, random)
        positions = np.arange(images.shape[0] * images.shape[1]).reshape(images.shape[:2])
        if self._pool:
            positions = self._choose_classes(positions, step)
        if self._take_turns:
            positions = self._in_turns(positions)
        return Batch(images.reshape(-1, *images.shape[2:]), self.episode.task(positions))

    def _in_turns(self, positions: np.ndarray) -> np.ndarray:
        """Each task several times over, with other images of its classes as the support."""
        way, shot, query = self.episode
        by_class = np.dstack([side.reshape(len(positions), way, -1) for side in np.split(positions, [way * shot], 1)])
        turns = np.vstack([np.roll(by_class, -start, 2) for start in range(0, query + 1, shot)])
        return np.hstack([side.reshape(len(turns), -1) for side in np.split(turns, [shot], 2)])

    def _choose_classes(self, pools: np.ndarray, step: int) -> np.ndarray:
        random = np.random.default_rng([self._seed, step])
        classes = _distinct(random, np.full(self._tasks, self._pool), self.episode.way)
        turns = (step * self._tasks + np.arange(self._tasks)[:, None]) % len(pools)
        sides = np.split(pools, [self._pool * self.episode.shot], 1)
        chosen = [side.reshape(len(pools), self._pool, -1)[turns, classes] for side in sides]
        return np.hstack([side.reshape(self._tasks, -1) for side in chosen])

    def calibration(self) -> list[np.ndarray]:
        """Equally large batches of random images, each with every set in it."""
        random, count = np.random.default_rng(self._seed), _CALIBRATION_BATCHES * _CALIBRATION_BATCH
        each = count // len(self._samplers) + 1
        parts = np.stack([s.data.images(random.integers(len(s.data.index), size=each)) for s in self._samplers], 1)
        images, are_photos = parts.reshape(-1, *parts.shape[2:])[:count], np.resize(self._are_photos, count)
        images = as_new_classes(images, np.arange(count), are_photos, self._augment, random)
        return np.split(images, _CALIBRATION_BATCHES)

    def example(self) -> np.ndarray:
        """The first task's images [columns, rows, H, W, C], a class to a column, with its support on top."""
        images, tasks, _ = self.batch(0)
        return images[np.hstack([side[0].reshape(self.episode.way, -1) for side in (tasks.support, tasks.query)])]


def _distinct(random: np.random.Generator, limits: np.ndarray, count: int) -> np.ndarray:
    """For each limit, `count` distinct numbers below it in random order (Floyd's algorithm, on all rows at once)."""
    chosen = np.empty((len(limits), count), int)
    for column in range(count):
        top = limits - count + column
        pick = random.integers(top + 1)
        chosen[:, column] = np.where((chosen[:, :column] == pick[:, None]).any(1), top, pick)
    return random.permuted(chosen, axis=1)


def _check(data: ImageSet, episode: Episode, stream: str) -> None:
    way, shot, query = episode
    flag = "--" if stream == "train" else "--test_"
    purpose = SPLITS[stream]
    room = most_queries(data, shot)
    if len(room) < way:
        advice = f"Use {flag}way={len(room)} or less." if len(room) > 1 else "It needs more classes."
        raise InputError(f"{data.name} has {len(room)} classes for {purpose}, too few for {way} ways. {advice}")
    if small := list(room[room < query].sort_values(kind="stable").index):
        counts = data.index.groupby("label")["source"].agg(["size", "nunique"]).loc[small[:5]].itertuples()
        listed = [f"{c} ({n})" if n == objects else f"{c} ({n} of {objects} objects)" for c, n, objects in counts]
        raise InputError(
            f"{data.name} has {len(small)} classes for {purpose} with too few distinct images for {flag}shot={shot} "
            f"and {flag}query={query}: {', '.join(listed)}{', ...' * (len(small) > 5)}."
        )
