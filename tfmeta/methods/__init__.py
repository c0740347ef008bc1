"""The registry of methods. It loads no TensorFlow until a learner is built."""

import pkgutil
from typing import Any, NamedTuple

from tfmeta.errors import InputError, unknown_name
from tfmeta.settings import Settings


class Method(NamedTuple):
    learner: str  # module:Class, inside this package
    defaults: dict[str, Any]  # where they differ from those of `Settings`
    any_way: bool = True  # False if the head has one output for each training way
    trains: bool = True
    by_group: bool = False  # it adapts to groups of fixed classes, rather than to new classes
    milliseconds: float = 0.2  # to train on one image with its smaller backbone, roughly, on 2 cores


_INNER_LOOP = {"way": 5, "steps": 6000, "eval_every": 500}
_LEARNED_HEAD = _INNER_LOOP | {"unit_features": True}
_MAML = _LEARNED_HEAD | {"tasks": 8, "norm": "support", "learning_rate": 0.003}
_ANIL = _LEARNED_HEAD | {"tasks": 128, "pool": 40, "query": 1, "learning_rate": 0.005}
_PROTOMAML = _INNER_LOOP | {"tasks": 2, "norm": "support", "learning_rate": 0.003, "inner_rate": 0.01}
_GROUPS = {"backbone": "convnet", "filters": 128, "tasks": 6, "steps": 1080, "eval_every": 216, "learning_rate": 0.003}
_ARM = _GROUPS | {"stream_prior": 4}  # what one image says of its group is mostly noise
_FEMNIST = {"tasks": 2, "context_channels": 1}
MAX_PIXELS_PER_STEP = 2**27

METHODS = {
    "knn": Method("knn:KNN", {}, trains=False),
    "protonet": Method("protonet:ProtoNet", {}),
    "maml": Method("maml:MAML", _MAML, any_way=False, milliseconds=0.45),
    "anil": Method("anil:ANIL", _ANIL, any_way=False),
    "protomaml": Method("protomaml:ProtoMAML", _PROTOMAML, milliseconds=0.5),
    "erm": Method("erm:ERM", _GROUPS | {"sampler": "shuffled"}, by_group=True, milliseconds=0.4),
    "drnn": Method("drnn:DRNN", _GROUPS | {"sampler": "upweighted"}, by_group=True, milliseconds=0.4),
    "arm_cml": Method("arm_cml:ARMCML", _ARM | {"backbone": "convnet_small"}, by_group=True, milliseconds=1),
    "arm_bn": Method("arm_bn:ARMBN", _ARM, by_group=True, milliseconds=0.4),
    "arm_ll": Method("arm_ll:ARMLL", _ARM | {"inner_steps": 1, "inner_rate": 0.1}, by_group=True, milliseconds=1.7),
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
    if given.get("train") == ("femnist",):
        values |= _FEMNIST
    if "tasks" in given:
        values["pool"] = 0
    values |= given
    if not method.trains:
        values |= {"steps": 0, "eval_every": 0}
    settings = Settings(**values)
    check_suits_model(settings)
    if images_per_step(settings) * settings.image_size**2 > MAX_PIXELS_PER_STEP:
        raise InputError(
            f"A step of {images_per_step(settings):,} images at --image_size={settings.image_size} is past the limit "
            f"of {MAX_PIXELS_PER_STEP:,} pixels. Lower --tasks, or the size of a task."
        )
    return settings


def images_per_step(settings: Settings) -> int:
    if METHODS[settings.model].by_group:
        return settings.tasks * settings.batch_size
    return (settings.pool * len(settings.train) or settings.tasks * settings.way) * (settings.shot + settings.query)


def check_suits_model(settings: Settings) -> None:
    method = METHODS[settings.model]
    backbones = ("convnet", "convnet_small") if method.by_group else ("conv4",)
    if settings.backbone not in backbones:
        raise unknown_name(f"--backbone for {settings.model}:", settings.backbone, backbones)
    if method.by_group and settings.shift:
        raise InputError(f"--shift is for few-shot models. {settings.model} is tested on the groups of its data.")
    if not method.any_way and settings.test_way != settings.way:
        raise InputError(
            f"{settings.model}'s head has {settings.way} outputs (--way), so it cannot be tested "
            f"with --test_way={settings.test_way}. Train with --way={settings.test_way}."
        )


def build_learner(settings: Settings) -> Any:
    return pkgutil.resolve_name(f"{__name__}.{METHODS[settings.model].learner}")(settings)
