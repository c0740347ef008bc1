"""Adaptive risk minimization with a learned loss."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfmeta.methods.arm_bn import ARMBN
from tfmeta.methods.learner import State
from tfmeta.methods.stepping import SteppingLearner
from tfmeta.nets.keras_net import KerasNet
from tfmeta.nets.mlp import MLP
from tfmeta.settings import Settings


@keras.saving.register_keras_serializable("tfmeta")
class ARMLL(SteppingLearner, ARMBN):
    """Steps theta' = theta - alpha grad |f_loss(g(x_1)), ..., f_loss(g(x_K))|, on top of ARM-BN's moments."""

    per_task = True
    stepped = ("body", "head")

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        if isinstance(self.backbone, KerasNet):
            self.backbone.check_second_derivatives()
        self.loss_net = MLP([settings.classes, 32, 32, 32, 1], np.random.default_rng([settings.seed, 1]))

    def start(self) -> State:
        return super().start() | {"loss_net": self.loss_net.draw()}

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        state, how = self.normalization(state, images)
        how = how._replace(fused="seed" not in state)  # training needs second derivatives

        def loss(state: State) -> tf.Tensor:
            scores = self.loss_net.apply(state["loss_net"], self.predict(state, images, how)[1])
            return tf.sqrt(tf.reduce_sum(tf.square(scores)) + 1e-12)

        return self.predict(self.step_on(state, loss, images), images, how)

    def batch_loss_ratio(self, examples: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(self.settings.batch_size / examples)

    def calibrate(self, batches: Sequence[tf.Tensor]) -> None:
        self.store([ARMBN.fold(self, self.start(), images)[0] for images in batches])
