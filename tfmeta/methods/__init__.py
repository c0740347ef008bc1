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

    @property
    def has_inner_loop(self) -> bool:
        return "inner_steps" in self.defaults


_INNER_LOOP = {"way": 5, "steps": 6000, "eval_every": 500, "inner_steps": 2}
_LEARNED_HEAD = _INNER_LOOP | {"unit_features": True}
_MAML = _LEARNED_HEAD | {"tasks": 8, "norm": "support", "learning_rate": 0.003}
_ANIL = _LEARNED_HEAD | {"tasks": 128, "pool": 40, "query": 1, "learning_rate": 0.005}
_PROTOMAML = _INNER_LOOP | {"tasks": 2, "norm": "support", "learning_rate": 0.003, "inner_rate": 0.01}
_GROUPS = {"backbone": "convnet", "filters": 128, "tasks": 6, "steps": 1080, "eval_every": 216, "learning_rate": 0.003}
_ARM = _GROUPS | {"stream_prior": 4}  # what one image says of its group is mostly noise
# Its rule gives the whole step, so the optimizer only applies it.
_FEDERATED = {"optimizer": "sgd", "momentum": 0.0, "learning_rate": 1.0, "schedule": "constant", "inner_rate": 0.8}
_COLOUR = {"color": True, "context_channels": 3}
_BY_DATA: dict[tuple[str, ...], dict[str, Any]] = {
    ("femnist",): {"tasks": 2, "context_channels": 1},
    ("cifar10_c",): _COLOUR | {"image_size": 32},
    ("tiny_imagenet_c",): _COLOUR | {"image_size": 64},
}
_PRETRAINED = {"color": True, "image_size": 224, "learning_rate": 1e-4, "cosine": True}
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
    "ttt": Method(
        "ttt:TTT",
        _GROUPS | {"sampler": "shuffled", "inner_steps": 1, "inner_rate": 0.03},
        by_group=True,
        milliseconds=0.8,
    ),
    "qfedavg": Method("qfedavg:QFedAvg", _GROUPS | _FEDERATED | {"inner_steps": 2}, by_group=True, milliseconds=0.55),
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
    if "://" in given.get("backbone", ""):
        values |= _PRETRAINED
    values |= _BY_DATA.get(given.get("train", ()), {})
    if "tasks" in given:
        values["pool"] = 0
    values |= given
    if not method.trains:
        values |= {"steps": 0, "eval_every": 0}
    settings = Settings(**values)
    check_suits_model(settings)
    for name in set(settings.photos) - set(settings.train):
        raise unknown_name("training set in --photos", name, settings.train)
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
    built_in = ("convnet", "convnet_small") if method.by_group else ("conv4",)
    if settings.backbone not in built_in:
        if settings.backbone not in ("resnet50", "own") and not settings.pretrained:
            names = [*built_in, "resnet50", "a KerasHub preset such as hf://facebook/dinov2-small"]
            raise unknown_name(f"--backbone for {settings.model}:", settings.backbone, names)
        if unsuited := [name for name in ("beta", "l1", "dropout") if getattr(settings, name)]:
            raise InputError(f"--{unsuited[0]} is for the built-in backbones: {', '.join(built_in)}.")
    if method.by_group and set(settings.augment) - {"jitter", "nudge"}:
        raise InputError(f"--augment=mirror and invert make new classes, but {settings.model}'s classes are fixed.")
    if settings.learn_groups and not method.by_group:
        raise InputError(f"--learn_groups is for models that adapt to groups, not for {settings.model}.")
    if settings.model == "qfedavg" and not 1 <= settings.inner_steps <= settings.batch_size:
        raise InputError("qfedavg cuts each batch into --inner_steps parts, so they must be from 1 to --batch_size.")
    if method.by_group and settings.shift:
        raise InputError(f"--shift is for few-shot models. {settings.model} is tested on the groups of its data.")
    if not method.any_way and settings.zoom != 1:
        raise InputError(f"--zoom adds features, for which {settings.model}'s head has no weights. Use a protonet.")
    if not method.any_way and settings.test_way != settings.way:
        raise InputError(
            f"{settings.model}'s head has {settings.way} outputs (--way), so it cannot be tested "
            f"with --test_way={settings.test_way}. Train with --way={settings.test_way}."
        )


def build_learner(settings: Settings, network: Any = None) -> Any:
    return pkgutil.resolve_name(f"{__name__}.{METHODS[settings.model].learner}")(settings, network)
