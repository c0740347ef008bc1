"""The two ways in which a data set becomes training steps and tests: by episodes, or by groups."""

import dataclasses
from collections.abc import Collection, Sequence

from tfmeta.data.episodes import Episode, EpisodeSampler, Mixture, most_queries
from tfmeta.data.groups import Grouped, GroupSampler
from tfmeta.data.image_set import SPLITS, ImageSet
from tfmeta.errors import InputError
from tfmeta.methods import METHODS
from tfmeta.settings import Settings


class Episodes:
    """Few-shot learning: tested on unseen classes."""

    def held_out(self, data: ImageSet) -> str:
        return "label"

    def class_names(self, sets: Sequence[ImageSet]) -> list[str]:
        return []

    def training(
        self, settings: Settings, sets: Sequence[ImageSet], class_names: Sequence[str], given: Collection[str]
    ) -> tuple[Settings, Mixture]:
        """The settings, with the defaults shrunk to fit the data, and the sampler."""
        classes = min(data.counts()["classes"] for data in sets)
        if "way" not in given and METHODS[settings.model].any_way:
            settings = dataclasses.replace(settings, way=max(2, min(settings.way, classes)))
        if settings.pool:
            settings = dataclasses.replace(settings, pool=max(settings.way, min(settings.pool, classes)))
        if "query" not in given:
            settings = dataclasses.replace(settings, query=_queries_that_fit(sets, settings.shot, settings.query))
        episode = Episode(settings.way, settings.shot, settings.query)
        photos = [place for place, data in enumerate(sets) if data.name in settings.photos]
        return settings, Mixture(
            sets, episode, settings.tasks, settings.pool, settings.seed, settings.augment, settings.take_turns, photos
        )

    def fit_testing(self, settings: Settings, sets: Sequence[ImageSet], given: Collection[str]) -> Settings:
        if "test_query" in given:
            return settings
        return dataclasses.replace(
            settings, test_query=_queries_that_fit(sets, settings.test_shot, settings.test_query)
        )

    def test(self, settings: Settings, data: ImageSet, class_names: Sequence[str], split: str) -> EpisodeSampler:
        episode = Episode(settings.test_way, settings.test_shot, settings.test_query)
        return EpisodeSampler(data, episode, settings.seed, split)


class Groups:
    """Adaptive risk minimization: the classes are fixed, and each test batch comes from one group."""

    def held_out(self, data: ImageSet) -> str:
        return "group" if data.has_groups else "source"

    def class_names(self, sets: Sequence[ImageSet]) -> list[str]:
        if len(sets) > 1:
            raise InputError("This model learns the classes of one data set. Give --train one name.")
        return sorted(set(sets[0].index["label"]))

    def training(
        self, settings: Settings, sets: Sequence[ImageSet], class_names: Sequence[str], given: Collection[str]
    ) -> tuple[Settings, GroupSampler]:
        grouped = self.test(settings, sets[0], class_names, "train")
        settings = dataclasses.replace(
            settings, classes=len(class_names), groups=settings.learn_groups or len(grouped.group_names)
        )
        return settings, GroupSampler(grouped, settings.sampler, settings.tasks, settings.batch_size, settings.seed)

    def fit_testing(self, settings: Settings, sets: Sequence[ImageSet], given: Collection[str]) -> Settings:
        return settings

    def test(self, settings: Settings, data: ImageSet, class_names: Sequence[str], split: str) -> Grouped:
        if data.index.empty:
            raise InputError(f"{data.name} has no group left for {SPLITS[split]}. It needs at least 3 groups.")
        return Grouped(data, class_names, settings.seed)


def protocol_of(settings: Settings) -> Episodes | Groups:
    return Groups() if METHODS[settings.model].by_group else Episodes()


def _queries_that_fit(sets: Sequence[ImageSet], shot: int, wanted: int) -> int:
    return max(1, min(int(most_queries(data, shot).to_numpy().min(initial=wanted)) for data in sets))
