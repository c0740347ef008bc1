"""Batches for methods that adapt to a group. Each is a pure function of the seed and its number."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfmeta.data.image_set import ImageSet
from tfmeta.data.task import Batch, Task
from tfmeta.errors import InputError

_RESERVED = ("all", "worst")
_CALIBRATION_IMAGES = 2100


class Grouped:
    """A data set with its labels and groups as numbers."""

    def __init__(self, data: ImageSet, class_names: Sequence[str], seed: int) -> None:
        self.data, self.class_names, self.classes, self._seed = data, class_names, len(class_names), seed
        self.labels = pd.Index(class_names).get_indexer(data.index["label"])
        self.groups, names = pd.factorize(data.index["group"], sort=True)
        self.group_names = list(names)
        if unknown := sorted(set(data.index["label"][self.labels < 0])):
            raise InputError(f"{data.name} has classes that the model was not trained on: {', '.join(unknown[:5])}.")
        if reserved := set(_RESERVED) & set(names):
            raise InputError(f"{data.name} has a group called {min(reserved)}, which names a summary. Rename it.")

    def with_groups(self, names: Sequence[str]) -> "Grouped":
        return Grouped(self.data.with_index(self.data.index.assign(group=names)), self.class_names, self._seed)

    def test_batches(self, size: int) -> list[np.ndarray]:
        """Each group, shuffled and cut into batches. A short last batch is kept: padding would enter the moments."""
        order = np.random.default_rng(self._seed).permutation(len(self.groups))
        order = order[np.argsort(self.groups[order], kind="stable")]
        members = np.split(order, np.cumsum(np.bincount(self.groups))[:-1])
        return [group[start : start + size] for group in members for start in range(0, len(group), size)]


class GroupSampler:
    """Training batches [tasks, batch_size], drawn by one of three rules.

    groups      each task is from one group, and all groups are equally likely
    upweighted  all groups are equally likely, for each image anew
    shuffled    epochs over the whole set
    """

    def __init__(self, grouped: Grouped, rule: str, tasks: int, batch_size: int, seed: int) -> None:
        self.grouped, self._rule, self._shape, self._seed = grouped, rule, (tasks, batch_size), seed
        self._by_group = np.argsort(grouped.groups, kind="stable")
        self._sizes = np.bincount(grouped.groups)
        self._epoch = functools.lru_cache(2)(self._shuffle)

    def batch(self, step: int) -> Batch:
        positions = self._positions(step)
        places = np.arange(positions.size).reshape(self._shape)
        labels = (self.grouped.labels[positions][..., None] == np.arange(self.grouped.classes)).astype(np.float32)
        tasks = Task(places[:, :0], labels[:, :0], places, labels)  # no labelled support: the queries are adapted to
        return Batch(self.grouped.data.images(positions.ravel()), tasks, self.grouped.groups[positions])

    def calibration(self) -> list[np.ndarray]:
        """Images [tasks, batch_size, H, W, C] of a few steps like those of training, with groups taking turns."""
        steps = min(12, math.ceil(_CALIBRATION_IMAGES / math.prod(self._shape)))
        if self._rule != "groups":
            return [self.grouped.data.images(self._positions(step)) for step in range(steps)]
        random = np.random.default_rng(self._seed)
        groups = np.resize(random.permutation(len(self._sizes)), (steps, self._shape[0], 1))
        return [self.grouped.data.images(self._members(random, chosen)) for chosen in map(np.asarray, groups)]

    def example(self) -> np.ndarray:
        """The first step's images [columns, rows, H, W, C], a task to a row."""
        return self.grouped.data.images(self._positions(0).T)

    def _positions(self, step: int) -> np.ndarray:
        if self._rule == "shuffled":
            count = math.prod(self._shape)
            epochs, offsets = np.divmod(np.arange(step * count, (step + 1) * count), len(self._by_group))
            return np.concatenate([self._epoch(e)[offsets[epochs == e]] for e in np.unique(epochs)]).reshape(
                self._shape
            )
        random = np.random.default_rng([self._seed, 0, step])
        shape = (self._shape[0], 1) if self._rule == "groups" else self._shape
        return self._members(random, random.integers(len(self._sizes), size=shape))

    def _members(self, random: np.random.Generator, groups: np.ndarray) -> np.ndarray:
        starts = np.cumsum(self._sizes) - self._sizes
        return self._by_group[starts[groups] + random.integers(self._sizes[groups], size=self._shape)]

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, 1, epoch]).permutation(len(self._by_group))
