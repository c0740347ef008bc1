"""From what a user asked for to checked settings and loaded data. Bad input ends here, before TensorFlow loads."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfmeta.data import shifts
from tfmeta.data.catalog import USERS_OWN, load_all
from tfmeta.data.episodes import EpisodeSampler, Mixture
from tfmeta.data.groups import Grouped, GroupSampler
from tfmeta.data.image_set import SPLITS, ImageSet
from tfmeta.data.images import Shape
from tfmeta.engine.protocols import Episodes, Groups, protocol_of
from tfmeta.methods import METHODS, check_suits_model, settings_for
from tfmeta.run_folder import Config
from tfmeta.settings import Settings

Tests = Sequence[EpisodeSampler | Grouped]


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    training: Mixture | GroupSampler | None  # None for a method with nothing to train
    validation: Tests
    tests: Tests


def plan_run(given: Mapping[str, Any], data_dir: Path, in_memory: Mapping[str, ImageSet] | None = None) -> Plan:
    settings, in_memory = settings_for(**given), in_memory or {}
    protocol = protocol_of(settings)
    names = (name for name in settings.train + settings.test if name not in in_memory)
    loaded = {**in_memory, **_load(settings, names, data_dir)}
    sets = _distinct(loaded[name] for name in settings.train)
    tested = _distinct(loaded[name] for name in settings.test) or sets
    class_names, seen = protocol.class_names(sets), _seen(sets, protocol)
    validation = [data.split("val") for data in sets] if settings.eval_every else []
    tests = [_test_split(data, settings.split, seen, protocol.held_out(data)) for data in tested]

    photos = _names([loaded[name] for name in settings.photos])
    settings = dataclasses.replace(settings, train=_names(sets), test=_names(tests), photos=photos)
    training: Mixture | GroupSampler | None = None
    if METHODS[settings.model].trains:
        settings, training = protocol.training(settings, [data.split("train") for data in sets], class_names, given)
    settings = protocol.fit_testing(settings, validation + tests, given)
    return Plan(
        Config(
            settings,
            {data.name: _describe(data, protocol.held_out(data)) for data in loaded.values()},
            seen,
            class_names,
        ),
        training,
        [protocol.test(settings, data, class_names, "val") for data in validation],
        [protocol.test(settings, data, class_names, settings.split) for data in tests],
    )


def plan_tests(config: Config, given: Mapping[str, Any], data_dir: Path) -> tuple[Settings, Tests]:
    """Tests of a stored run, in which the given settings replace its own."""
    settings = dataclasses.replace(config.settings, **given)
    check_suits_model(settings)
    protocol = protocol_of(settings)
    loaded = _load(settings, settings.test or config.settings.test, data_dir)
    tests = [
        _test_split(data, settings.split, config.seen, protocol.held_out(data)) for data in _distinct(loaded.values())
    ]
    settings = protocol.fit_testing(settings, tests, given)
    return settings, [protocol.test(settings, data, config.class_names, settings.split) for data in tests]


def _load(settings: Settings, names: Iterable[str], data_dir: Path) -> dict[str, ImageSet]:
    shifts.check(settings.shift)
    shape = Shape(settings.image_size, settings.color)
    return load_all(names, data_dir, shape, METHODS[settings.model].by_group, needs_groups=not settings.learn_groups)


def _test_split(data: ImageSet, split: str, seen: Mapping[str, str], held_out: str) -> ImageSet:
    """A user's own set is tested on every class, group or image that the model has not seen.

    They are recognized by content, so moving, renaming or adding to a folder cannot leak training data.
    """
    if not data.name.startswith(USERS_OWN):
        return data.split(split)
    splits = data.index["digest"].map(seen).groupby([data.index["split"], data.index[held_out]]).transform("first")
    return data if splits.isna().all() else data.where(splits.fillna("test") == split)


def _seen(sets: Sequence[ImageSet], protocol: Episodes | Groups) -> dict[str, str]:
    own = [data for data in sets if data.name.startswith(USERS_OWN)]
    firsts = [data.index.drop_duplicates(["split", protocol.held_out(data)]) for data in own]
    return {row.digest: row.split for index in firsts for row in index.itertuples() if row.split != "test"}


def _describe(data: ImageSet, held_out: str) -> dict[str, Any]:
    description = {"fingerprint": data.fingerprint()} | {split: data.split(split).counts() for split in SPLITS}
    if held_out == "group":
        description["training_groups"] = data.split("train").index.groupby("group").size().to_dict()
    return description


def _distinct(sets: Iterable[ImageSet]) -> list[ImageSet]:
    return list({data.name: data for data in sets}.values())


def _names(sets: Sequence[ImageSet]) -> tuple[str, ...]:
    return tuple(data.name for data in sets)
