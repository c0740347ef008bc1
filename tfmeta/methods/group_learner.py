"""What the methods of adaptive risk minimization (Zhang et al., 2021) and their baselines share."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.data.task import Batch, Task
from tfmeta.methods.learner import Learner, State
from tfmeta.nets.convnet import ConvNet
from tfmeta.nets.keras_net import KerasMaps
from tfmeta.nets.mlp import MLP
from tfmeta.nets.noise import subseed
from tfmeta.nets.normalization import Normalization
from tfmeta.nets.replicas import sharded
from tfmeta.settings import Settings

_HIDDEN = 200
_PADDED = {"convnet": 2, "convnet_small": 0}  # blocks
_WEIGHTS, _DROPOUT = range(2)


class GroupLearner(Learner):
    """A classifier of fixed classes. It adapts, without labels, to the very images that it then classifies.

    `fold` and `predict` take several groups at once, as images [group, batch, H, W, C]. A state from
    `start_stream` gathers every batch that it is given; any other adapts to the latest batch alone.
    """

    adapts = True
    adapts_weights = False  # then each group has its own, and `fold` takes one group at a time
    compiles_tasks = False  # XLA slows tasks this large

    def __init__(self, settings: Settings, network: keras.Model | None = None, context_channels: int = 0) -> None:
        super().__init__(settings, network)
        random = np.random.default_rng(settings.seed)
        if settings.backbone in _PADDED:
            channels = settings.channels + context_channels
            self.backbone = ConvNet(settings, random, channels, settings.filters, _PADDED[settings.backbone], 2)
        else:
            self.backbone = KerasMaps(settings, network, context_channels)
        self.head = self.new_head(settings.classes, random)

    def new_head(self, outputs: int, random: np.random.Generator) -> MLP:
        return MLP([self.backbone.width, *[_HIDDEN] * (self.settings.backbone in _PADDED), outputs], random)

    def start(self) -> State:
        return {"body": self.backbone.draw(), "head": self.head.draw(), "moments": self.backbone.running_moments()}

    def start_step(self, images: tf.Tensor, seed: tf.Tensor) -> State:
        state = super().start_step(images, seed) | {"body": self.backbone.draw(subseed(seed, _WEIGHTS))}
        return without_moments(state)

    def start_stream(self) -> State:
        return self.start() | {"count": tf.zeros(())}

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        """Adapts to each group's images, and returns the new state and their logits [group, batch, classes]."""
        raise NotImplementedError

    def predict(self, state: State, images: tf.Tensor, how: Normalization | None = None) -> tuple[State, tf.Tensor]:
        """The logits without adapting any further, and the state with the moments that gave them."""
        how = how or Normalization(state.get("moments"))
        seed = subseed(state.get("seed"), _DROPOUT)
        maps, moments = self.backbone.apply(state["body"], images, how, seed, state.get("context"))
        features = tf.transpose(tf.reduce_mean(maps, [0, 1]), [1, 0, 2])
        return state | {"moments": moments}, self.head.apply(state["head"], features)

    def count_in(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor | None]:
        """For a stream, the state with these images counted, and their share of it. Otherwise no share."""
        if "count" not in state:
            return state, None
        added = tf.cast(tf.shape(images)[1], tf.float32)
        count = state["count"] + added
        if self.settings.stream_memory:  # from then on, an exponential moving average
            count = tf.minimum(count, tf.maximum(added, self.settings.stream_memory))
        return state | {"count": count}, added / count

    def measure(self, images: tf.Tensor) -> State:
        return self.fold(without_moments(self.start()), images)[0]

    def store(self, measured: Sequence[State]) -> None:
        self.backbone.store_moments([state["moments"] for state in measured])

    def adapt(self, state: State, support: tf.Tensor, labels: None = None) -> State:
        return self.fold(state, support[None])[0]

    def classify(self, state: State, query: tf.Tensor) -> tf.Tensor:
        return self.predict(state, query[None])[1][0]

    def solve(self, state: State, task: Task) -> tf.Tensor:
        return self.fold(state, task.query[None])[1][0]

    def solve_together(self, state: State, batch: Batch) -> tf.Tensor:
        return sharded(lambda images: self.fold(state, images)[1], tf.gather(batch.images, batch.tasks.query))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        """A batch of images from one group -> their logits, after adapting to them."""
        return self.fold(self.start(), images[None])[1][0]


def without_moments(state: State) -> State:
    return {name: value for name, value in state.items() if not name.endswith("moments")}
