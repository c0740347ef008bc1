"""What the few-shot methods share: a backbone, and the choice of whose moments normalize it."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfmeta.methods.learner import Learner, State
from tfmeta.nets.conv4 import Conv4
from tfmeta.nets.framing import align, magnify
from tfmeta.nets.keras_net import KerasEmbedding
from tfmeta.nets.noise import subseed
from tfmeta.settings import Settings

# Support and query need different dropout masks: both are in label order, so a shared mask would leak labels.
_WEIGHTS, _STEP, _SUPPORT, _QUERY = range(4)


class FewShotLearner(Learner):
    """Runs the backbone in `embed` if it is the same for every task, and otherwise inside the task.

    Only `--norm=transductive` lets one query affect another.
    """

    adapts_body = False

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        is_conv4 = settings.backbone == "conv4"
        self.backbone = Conv4(settings) if is_conv4 else KerasEmbedding(settings, network)
        self.compiles_tasks = is_conv4  # under XLA, stock pooling has a wrong second derivative
        self.per_task = self.adapts_body or settings.norm != "running"

    def start(self) -> State:
        return {"body": self.backbone.draw(), "moments": self.backbone.running_moments()}

    def start_step(self, images: tf.Tensor, seed: tf.Tensor) -> State:
        state = super().start_step(images, seed) | {"body": self.backbone.draw(subseed(seed, _WEIGHTS))}
        del state["moments"]
        if self.per_task and self.settings.norm == "running":
            # Tasks run apart, so the step's pooled moments are measured first and held through the inner loop.
            _, state["moments"] = self._run_backbone(state, images, _STEP, own_moments=True)
        return state

    def prepare(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return super().prepare(self._aligned(images), seed)  # in this order, or aligning would undo the jitter

    def embed(self, state: State, images: tf.Tensor) -> tf.Tensor:
        images = images if "seed" in state else self._aligned(images)
        if self.per_task:
            return images
        return self._run_backbone(state, images, _STEP, own_moments="moments" not in state)[0]

    def read_support(self, state: State, support: tf.Tensor) -> tuple[State, tf.Tensor]:
        """The state with the moments that normalize the support set, and the support's features."""
        if not self.per_task:
            return state, support
        features, moments = self._run_backbone(state, support, _SUPPORT, own_moments=self.settings.norm != "running")
        return state | {"moments": moments}, features

    def read_query(self, state: State, query: tf.Tensor) -> tf.Tensor:
        if not self.per_task:
            return query
        return self._run_backbone(state, query, _QUERY, own_moments=self.settings.norm == "transductive")[0]

    def label(self, state: State, images: tf.Tensor) -> tf.Tensor:
        return super().label(state | {"fused": True}, images)

    def measure(self, images: tf.Tensor) -> State:
        return {"moments": self.backbone.apply(self.backbone.draw(), self._aligned(images), fused=True)[1]}

    def store(self, measured: Sequence[State]) -> None:
        self.backbone.store_moments([state["moments"] for state in measured])

    def _aligned(self, images: tf.Tensor) -> tf.Tensor:
        return align(images) if self.settings.align else images

    def _run_backbone(self, state: State, images: tf.Tensor, noise: int, own_moments: bool) -> tuple[tf.Tensor, list]:
        moments = None if own_moments else state["moments"]
        seed = subseed(state.get("seed"), noise)
        fused, zoom = state.get("fused", not self.per_task), self.settings.zoom
        if seed is not None or zoom == 1:
            return self.backbone.apply(state["body"], images, moments, seed, fused)
        views = tf.stack([magnify(images, factor) for factor in (1, zoom**0.5, zoom)], 1)
        features, moments = self.backbone.apply(
            state["body"], tf.reshape(views, [-1, *images.shape[1:]]), moments, None, fused
        )
        return tf.reshape(features, [-1, 3 * features.shape[-1]]) / 3**0.5, moments
