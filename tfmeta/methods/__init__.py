"""The registry of methods. It loads no TensorFlow until a learner is built."""

import pkgutil
from typing import TYPE_CHECKING, Any, NamedTuple

from tfmeta.errors import InputError, unknown_name
from tfmeta.settings import Settings

if TYPE_CHECKING:
    from tfmeta.methods.learner import Learner


class Method(NamedTuple):
    learner: str  # module:Class, inside this package
    defaults: dict[str, Any]  # where they differ from those of `Settings`
    any_way: bool = True  # False if the head has one output for each training way
    trains: bool = True


_INNER_LOOP = {"way": 5, "query": 1, "steps": 6000, "eval_every": 500}

METHODS = {
    "knn": Method("knn:KNN", {}, trains=False),
    "protonet": Method("protonet:ProtoNet", {}),
    "maml": Method("maml:MAML", _INNER_LOOP | {"tasks": 8, "norm": "support"}, any_way=False),
    "anil": Method("anil:ANIL", _INNER_LOOP | {"tasks": 16}, any_way=False),
    "protomaml": Method("protomaml:ProtoMAML", _INNER_LOOP | {"tasks": 4, "norm": "support", "inner_rate": 0.01}),
}


def settings_for(**given: Any) -> Settings:
    """The given settings, with the rest at the defaults of the given model."""
    model = given.get("model", Settings.model)
    if model not in METHODS:
        raise unknown_name("model", model, METHODS)
    method = METHODS[model]
    values = method.defaults | {f"test_{name}": given[name] for name in ("way", "shot", "query") if name in given}
    values["tasks"] = max(values.get("tasks", Settings.tasks), len(given.get("train", ())))
    if not method.any_way and "test_way" in given:
        values["way"] = given["test_way"]
    values |= given
    if not method.trains:
        values |= {"steps": 0, "eval_every": 0}
    settings = Settings(**values)
    check_test_way(settings)
    return settings


def check_test_way(settings: Settings) -> None:
    if not METHODS[settings.model].any_way and settings.test_way != settings.way:
        raise InputError(
            f"{settings.model}'s head has {settings.way} outputs (--way), so it cannot be tested "
            f"with --test_way={settings.test_way}. Train with --way={settings.test_way}."
        )


def build_learner(settings: Settings) -> "Learner":
    return pkgutil.resolve_name(f"{__name__}.{METHODS[settings.model].learner}")(settings)
