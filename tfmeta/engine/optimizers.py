"""The outer optimizer and its schedule."""

import keras
import tensorflow as tf

from tfmeta.settings import Settings


class KernelMuon(keras.optimizers.Muon):
    """Keras's Muon leaves convolutions to Adam. This one takes each wide kernel as a matrix, and leaves the rest."""

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return len(variable.shape) != 4 or variable.shape[2] <= 3

    def zeropower_via_newtonschulz5(self, x: tf.Tensor, steps: int) -> tf.Tensor:
        matrix = tf.reshape(x, [-1, x.shape[-1]])
        update = super().zeropower_via_newtonschulz5(matrix, steps)
        return tf.reshape(update * 0.2 * max(matrix.shape) ** 0.5, x.shape)  # as large as Adam's


def optimizer_for(settings: Settings) -> keras.optimizers.Optimizer:
    if settings.optimizer == "sgd":
        return keras.optimizers.SGD(_learning_rate(settings), settings.momentum)
    if settings.optimizer == "muon":
        return KernelMuon(_learning_rate(settings), momentum=settings.momentum, weight_decay=0.05, rms_rate=None)
    return keras.optimizers.Adam(_learning_rate(settings))


def _learning_rate(settings: Settings) -> float | keras.optimizers.schedules.LearningRateSchedule:
    if settings.schedule == "constant":
        return settings.learning_rate
    warmup, peak = settings.steps // 50, settings.learning_rate
    decay = max(1, settings.steps - warmup)
    return keras.optimizers.schedules.CosineDecay(peak / 10, decay, warmup_target=peak, warmup_steps=warmup)
