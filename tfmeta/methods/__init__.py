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
    milliseconds: float = 0.2  # to train on one image, roughly, on 2 cores


_INNER_LOOP = {"way": 5, "steps": 6000, "eval_every": 500}
_LEARNED_HEAD = _INNER_LOOP | {"unit_features": True}
_MAML = _LEARNED_HEAD | {"tasks": 8, "norm": "support", "learning_rate": 0.003}
_ANIL = _LEARNED_HEAD | {"tasks": 128, "pool": 40, "query": 1, "learning_rate": 0.005}
_PROTOMAML = _INNER_LOOP | {"tasks": 2, "norm": "support", "learning_rate": 0.003, "inner_rate": 0.01}

METHODS = {
    "knn": Method("knn:KNN", {}, trains=False),
    "protonet": Method("protonet:ProtoNet", {}),
    "maml": Method("maml:MAML", _MAML, any_way=False, milliseconds=0.8),
    "anil": Method("anil:ANIL", _ANIL, any_way=False),
    "protomaml": Method("protomaml:ProtoMAML", _PROTOMAML, milliseconds=0.9),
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
    if "tasks" in given:
        values["pool"] = 0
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
