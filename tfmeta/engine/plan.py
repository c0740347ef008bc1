"""From what a user asked for to checked settings and loaded data. Bad input ends here, before TensorFlow loads."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfmeta.data.catalog import USERS_OWN, load_all
from tfmeta.data.episodes import Episode, EpisodeSampler, Mixture, most_queries
from tfmeta.data.image_set import SPLITS, ImageSet
from tfmeta.data.images import Shape
from tfmeta.methods import METHODS, check_test_way, settings_for
from tfmeta.settings import Settings


@dataclasses.dataclass(frozen=True)
class Plan:
    settings: Settings
    training: Mixture | None  # None for a method with nothing to train
    validation: list[EpisodeSampler]
    tests: list[EpisodeSampler]
    data: dict[str, dict[str, Any]]  # fingerprints and counts, for the record
    seen: dict[str, str]  # one picture's digest for each training or validation class of the user's own -> its split


def plan_run(given: Mapping[str, Any], data_dir: Path) -> Plan:
    settings = settings_for(**given)
    loaded = load_all(settings.train + settings.test, data_dir, Shape(settings.image_size, settings.color))
    sets = _distinct(loaded[name] for name in settings.train)
    tested = _distinct(loaded[name] for name in settings.test) or sets
    seen = _seen_classes(sets)
    training = [data.split("train") for data in sets] if METHODS[settings.model].trains else []
    validation = [data.split("val") for data in sets] if settings.eval_every else []
    tests = [_test_split(data, settings.split, seen) for data in tested]

    settings = dataclasses.replace(settings, train=_names(sets), test=_names(tests))
    if training:
        settings = _fit_training(settings, training, given)
    settings = _fit_testing(settings, validation + tests, given)
    episode = Episode(settings.way, settings.shot, settings.query)
    return Plan(
        settings,
        Mixture(training, episode, settings.tasks, settings.pool, settings.seed) if training else None,
        _test_samplers(settings, validation, "val"),
        _test_samplers(settings, tests, settings.split),
        {data.name: _describe(data) for data in loaded.values()},
        seen,
    )


def plan_tests(
    trained: Settings, seen: Mapping[str, str], given: Mapping[str, Any], data_dir: Path
) -> tuple[Settings, list[EpisodeSampler]]:
    """Tests of a stored run, in which the given settings replace its own."""
    settings = dataclasses.replace(trained, **given)
    check_test_way(settings)
    loaded = load_all(settings.test or trained.test, data_dir, Shape(settings.image_size, settings.color))
    tests = [_test_split(data, settings.split, seen) for data in _distinct(loaded.values())]
    settings = _fit_testing(settings, tests, given)
    return settings, _test_samplers(settings, tests, settings.split)


def _test_split(data: ImageSet, split: str, seen: Mapping[str, str]) -> ImageSet:
    """A user's own set is tested on every class that the model has not seen.

    Classes are recognized by content, so moving, renaming or adding to a folder cannot leak training classes.
    """
    if not data.name.startswith(USERS_OWN):
        return data.split(split)
    splits = data.index["digest"].map(seen).groupby(data.index["label"]).transform("first")
    return data if splits.isna().all() else data.where(splits.fillna("test") == split)


def _seen_classes(sets: Sequence[ImageSet]) -> dict[str, str]:
    firsts = [data.index.drop_duplicates("label") for data in sets if data.name.startswith(USERS_OWN)]
    return {row.digest: row.split for index in firsts for row in index.itertuples() if row.split != "test"}


def _fit_training(settings: Settings, sets: Sequence[ImageSet], given: Collection[str]) -> Settings:
    classes = min(data.counts()["classes"] for data in sets)
    if "way" not in given and METHODS[settings.model].any_way:
        settings = dataclasses.replace(settings, way=max(2, min(settings.way, classes)))
    if settings.pool:
        settings = dataclasses.replace(settings, pool=max(settings.way, min(settings.pool, classes)))
    if "query" not in given:
        settings = dataclasses.replace(settings, query=_queries_that_fit(sets, settings.shot, settings.query))
    return settings


def _fit_testing(settings: Settings, sets: Sequence[ImageSet], given: Collection[str]) -> Settings:
    if "test_query" in given:
        return settings
    return dataclasses.replace(settings, test_query=_queries_that_fit(sets, settings.test_shot, settings.test_query))


def _queries_that_fit(sets: Sequence[ImageSet], shot: int, wanted: int) -> int:
    return max(1, min(int(most_queries(data, shot).to_numpy().min(initial=wanted)) for data in sets))


def _test_samplers(settings: Settings, sets: Sequence[ImageSet], stream: str) -> list[EpisodeSampler]:
    episode = Episode(settings.test_way, settings.test_shot, settings.test_query)
    return [EpisodeSampler(data, episode, settings.seed, stream) for data in sets]


def _describe(data: ImageSet) -> dict[str, Any]:
    return {"fingerprint": data.fingerprint()} | {split: data.split(split).counts() for split in SPLITS}


def _distinct(sets: Iterable[ImageSet]) -> list[ImageSet]:
    return list({data.name: data for data in sets}.values())


def _names(sets: Sequence[ImageSet]) -> tuple[str, ...]:
    return tuple(data.name for data in sets)
