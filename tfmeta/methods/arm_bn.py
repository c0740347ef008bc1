"""Adaptive risk minimization through batch norm."""

import keras
import tensorflow as tf

from tfmeta.errors import InputError
from tfmeta.methods.group_learner import GroupLearner
from tfmeta.methods.learner import State
from tfmeta.nets.normalization import Normalization
from tfmeta.settings import Settings


@keras.saving.register_keras_serializable("tfmeta")
class ARMBN(GroupLearner):
    """Normalizes each group by its own moments. With `--sampler=shuffled` it is the BN adaptation baseline."""

    def __init__(self, settings: Settings, network: keras.Model | None = None) -> None:
        super().__init__(settings, network)
        if not self.backbone.running_moments() and not self.adapts_weights:
            raise InputError("arm_bn adapts through batch norm, but the backbone has no trainable BatchNormalization.")

    def start_stream(self) -> State:
        return super().start_stream() | {"count": tf.constant(float(self.settings.stream_prior))}

    def fold(self, state: State, images: tf.Tensor) -> tuple[State, tf.Tensor]:
        state, how = self.normalization(state, images)
        return self.predict(state, images, how)

    def normalization(self, state: State, images: tf.Tensor) -> tuple[State, Normalization]:
        state, share = self.count_in(state, images)
        return state, Normalization(None if share is None else state["moments"], by_group=True, share=share)
