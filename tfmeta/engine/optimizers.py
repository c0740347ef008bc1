"""The outer optimizer and its schedule."""

import keras

from tfmeta.settings import Settings


def optimizer_for(settings: Settings) -> keras.optimizers.Optimizer:
    if settings.optimizer == "sgd":
        return keras.optimizers.SGD(_learning_rate(settings), settings.momentum)
    return keras.optimizers.Adam(_learning_rate(settings))


def _learning_rate(settings: Settings) -> float | keras.optimizers.schedules.LearningRateSchedule:
    if settings.schedule == "constant":
        return settings.learning_rate
    warmup, peak = settings.steps // 50, settings.learning_rate
    decay = max(1, settings.steps - warmup)
    return keras.optimizers.schedules.CosineDecay(peak / 10, decay, warmup_target=peak, warmup_steps=warmup)
