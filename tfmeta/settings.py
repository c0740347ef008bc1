"""Everything that decides the outcome of a run. Each field with a help text is also a flag of `tfmeta.run`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from tfmeta.errors import InputError, unknown_name

Names = tuple[str, ...]


def _field(default: Any, text: str, **limits: Any) -> Any:
    """A setting with its help text and either `choices` or an inclusive range `within`."""
    return dataclasses.field(default=default, metadata={"help": text, **limits})


@dataclasses.dataclass(frozen=True)
class Settings:
    """The defaults here are ProtoNet's. `tfmeta.methods.settings_for` applies each method's own."""

    model: str = _field("protonet", "The method.")
    train: Names = _field(("glyphs",), "Training sets, mixed in equal shares: names, folder:PATH or tfds:NAME.")
    test: Names = _field((), "Test sets. Default: those of --train.")
    split: str = _field("test", "The classes to report on. Tune with val.", choices=("test", "val"))
    shift: Names = _field((), "Also test at every level of these shifts: shear, scale, or corruptions such as fog.")
    image_size: int = _field(28, "Images are resized to this many pixels a side.", within=(16, 512))
    color: bool = _field(False, "Keep colour; otherwise images are grey.")

    way: int = _field(40, "Classes in a training episode. The default shrinks to fit the data.", within=(2, 10_000))
    shot: int = _field(1, "Support images per class.", within=(1, 1_000))
    query: int = _field(3, "Query images per class. The default shrinks to fit the data.", within=(1, 1_000))
    test_way: int = _field(5, "Classes in a test episode. Follows --way if that is given.", within=(2, 10_000))
    test_shot: int = _field(1, "Support images per class in testing. Follows --shot.", within=(1, 1_000))
    test_query: int = _field(5, "Query images per class in testing. Follows --query.", within=(1, 1_000))
    tasks: int = _field(
        1, "Episodes or groups in a step; by default at least one per training set.", within=(1, 10_000)
    )
    pool: int = _field(
        0,
        "A step's tasks share the images of this many classes (at least --way, at most all). With 0, "
        "the default if --tasks is given, each task has its own.",
        within=(0, 10_000),
    )
    take_turns: bool = _field(False, "Each image of a training episode is the support once, at no more embedding.")
    augment: Names = _field(
        (),
        "Vary the training images: jitter warps each a little, and nudge only moves and resizes it; mirror and "
        "invert make new classes of old ones.",
        choices=("jitter", "nudge", "mirror", "invert"),
    )
    photos: Names = _field((), "Training sets to flip left to right at random. Mirror and invert leave them alone.")
    batch_size: int = _field(50, "ARM: images in one group's batch.", within=(1, 100_000))
    sampler: str = _field(
        "groups", "ARM: how training batches are drawn.", choices=("groups", "upweighted", "shuffled")
    )

    steps: int = _field(2000, "Training steps.", within=(0, 10_000_000))
    seed: int = _field(0, "The one seed, for weights, tasks and noise.", within=(0, 2**31 - 1))
    optimizer: str = _field("adam", "The outer optimizer.", choices=("adam", "sgd", "muon"))
    momentum: float = _field(0.9, "The momentum of sgd and muon.", within=(0, 0.999))
    learning_rate: float = _field(0.01, "The optimizer's peak rate.", within=(1e-12, 1e3))
    schedule: str = _field("cosine", "How the rate changes over --steps.", choices=("cosine", "constant"))
    eval_every: int = _field(250, "Steps between validations; 0 for none.", within=(0, 10_000_000))
    val_episodes: int = _field(300, "Episodes per data set in a validation.", within=(1, 1_000_000))
    episodes: int = _field(2000, "Test episodes per data set.", within=(2, 1_000_000))

    backbone: str = _field(
        "conv4",
        "The network: conv4 for few-shot methods, convnet or convnet_small for ARM; for any, resnet50 from "
        "scratch, or a pretrained KerasHub preset such as hf://timm/resnet18.a1_in1k.",
    )
    filters: int = _field(32, "Filters in each convolution.", within=(1, 2048))
    growth: float = _field(1.0, "Each block of conv4 has this many times the filters of the one before.", within=(1, 4))
    standardize: bool = _field(False, "Scale each image to mean 0 and variance 1, instead of dividing by 255.")
    local_contrast: bool = _field(False, "Standardize each pixel by its neighbourhood, which evens out lighting.")
    align: bool = _field(False, "Few-shot: give each drawing the same place, size and slant. Photographs are left.")
    zoom: float = _field(
        1.0, "Few-shot: in testing, add features of each image's centre, magnified up to this much.", within=(1, 4)
    )
    keep_map: bool = _field(False, "Leave out conv4's last pooling, so that features keep their layout.")
    unit_features: bool = _field(False, "Scale each feature vector to a fixed length.")
    cosine: bool = _field(False, "protonet compares by cosine, at a learned temperature; conv4 ends without ReLU.")
    norm: str = _field(
        "running", "Whose batch-norm moments a task uses.", choices=("running", "support", "transductive")
    )
    dropout: float = _field(0.0, "Dropout rate after each block.", within=(0, 0.99))
    l1: float = _field(0.0, "Weight of the kernels' summed absolute values.", within=(0, 1e3))
    weight_decay: float = _field(0.0, "Weight of half the summed squares of all parameters.", within=(0, 1e3))
    beta: float = _field(0.0, "Meta-regularization: weight of the KL term against the mean loss.", within=(0, 1e3))
    rho: float = _field(-5.0, "With --beta, each weight's sigma starts at softplus(rho).", within=(-100, 5))

    inner_steps: int = _field(2, "Gradient steps on the support set or, for ARM, on a batch.", within=(0, 1_000))
    inner_rate: float = _field(
        0.4, "The inner rate. Few-shot methods learn theirs, starting from it.", within=(1e-12, 1e3)
    )
    first_order: bool = _field(False, "Leave out the inner loop's second derivatives.")

    context_channels: int = _field(
        12, "Channels of arm_cml's context. Default for femnist: 1; for corruptions: 3.", within=(1, 256)
    )
    robust_rate: float = _field(0.01, "The rate of drnn's group weights.", within=(0, 1e3))
    q: float = _field(0.001, "qfedavg weighs each group by its loss to this power.", within=(0, 100))
    learn_groups: int = _field(
        0, "ARM: train on this many groups that a VAE finds. 0 uses the data's own.", within=(0, 1000)
    )
    streams: int = _field(0, "ARM: test batches per group to replay one example at a time.", within=(0, 100_000))
    stream_prior: int = _field(
        0, "ARM: how many examples the training data is worth at the start of a stream.", within=(0, 10**7)
    )
    stream_memory: int = _field(
        0, "ARM: a stream keeps a moving average over this many examples; 0 keeps all.", within=(0, 10**7)
    )

    # Counted in the training data, for models with fixed classes. They have no flag.
    classes: int = 0
    groups: int = 0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type == Names:
                value = tuple(dict.fromkeys(value))
                object.__setattr__(self, field.name, value)
            _check(field.name, value, field.metadata)
        if not self.train:
            raise InputError("--train names no data set.")

    @property
    def pretrained(self) -> bool:
        return "://" in self.backbone

    @property
    def channels(self) -> int:
        return 3 if self.color else 1

    def as_flags(self) -> list[str]:
        """The command-line arguments that give exactly these settings."""
        return [f"--{name}={as_text(value)}" for name, value in dataclasses.asdict(self).items() if name in FLAGS]


FLAGS = {field.name: field for field in dataclasses.fields(Settings) if field.metadata}


def as_text(value: object) -> str:
    """A value as a flag spells it. Lists are read as CSV, so a name with a comma is quoted."""
    if isinstance(value, tuple):
        return ",".join(f'"{name}"' if "," in name else name for name in value)
    return str(value)


def _check(name: str, value: Any, limits: Mapping[str, Any]) -> None:
    if choices := limits.get("choices"):
        for item in value if isinstance(value, tuple) else [value]:
            if item not in choices:
                raise unknown_name(f"--{name}", item, choices)
    if "within" in limits:
        low, high = limits["within"]
        if math.isnan(value) or not low <= value <= high:
            raise InputError(f"--{name}={value} is out of range: it must be between {low:,} and {high:,}.")
