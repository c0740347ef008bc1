"""Few-shot episodes. Each is a pure function of (seed, stream, index), and is chosen without touching pixels."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfmeta.data.image_set import ImageSet
from tfmeta.data.task import Task
from tfmeta.errors import InputError

_BLOCK = 256  # episodes drawn at once from one generator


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
        sources = np.sort(first[:, None] + _distinct(random, end - first, shot))
        starts = self._source_starts[sources]
        sizes = self._source_starts[sources + 1] - starts
        support = starts + random.integers(sizes)
        free = self._source_starts[end] - self._source_starts[first] - sizes.sum(1)
        queries = self._source_starts[first, None] + _distinct(random, free, query)
        for start, size in zip(starts.T[..., None], sizes.T[..., None], strict=True):
            queries += size * (queries >= start)  # step over the support's sources
        return np.hstack([support.reshape(_BLOCK, -1), queries.reshape(_BLOCK, -1)])


class Mixture:
    """Training tasks from several data sets, which take turns so that each has the same share."""

    def __init__(self, sets: Sequence[ImageSet], episode: Episode, seed: int) -> None:
        self.episode = episode
        self._samplers = [EpisodeSampler(data, episode, seed, "train") for data in sets]

    def tasks(self, start: int, count: int) -> Task:
        """The stack of tasks numbered from `start`."""
        indices = np.arange(start, start + count)
        turns = indices % len(self._samplers)
        parts = [s.data.images(s.positions(indices[turns == turn])) for turn, s in enumerate(self._samplers)]
        return self.episode.task(np.concatenate(parts)[np.argsort(np.argsort(turns, kind="stable"))])

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Random images [count, H, W, C], from the sets in turn."""
        random = np.random.default_rng(seed)
        each = count // len(self._samplers) + 1
        parts = np.stack([s.data.images(random.integers(len(s.data.index), size=each)) for s in self._samplers], 1)
        return parts.reshape(-1, *parts.shape[2:])[:count]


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
    purpose = {"train": "training", "val": "validation", "test": "testing"}[stream]
    room = most_queries(data, shot)
    if len(room) < way:
        advice = f"Use {flag}way={len(room)} or less." if len(room) > 1 else "It needs more classes."
        raise InputError(f"{data.name} has {len(room)} classes for {purpose}, too few for {way} ways. {advice}")
    if small := list(room[room < query].sort_values(kind="stable").index):
        sources = data.index.groupby("label")["source"]
        sizes, distinct = sources.size(), sources.nunique()
        listed = [f"{c} ({sizes[c]}{f' of {distinct[c]} objects' * (distinct[c] < sizes[c])})" for c in small[:5]]
        raise InputError(
            f"{data.name} has {len(small)} classes for {purpose} with too few distinct images for {flag}shot={shot} "
            f"and {flag}query={query}: {', '.join(listed)}{', ...' * (len(small) > 5)}."
        )
