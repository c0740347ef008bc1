"""Noise that is independent for each value."""

import numpy as np

from tfmeta.data.corruptions.pixels import Random


def gaussian_noise(x: np.ndarray, random: Random, sd: float) -> np.ndarray:
    return x + sd * random.standard_normal(x.shape, np.float32)


def shot_noise(x: np.ndarray, random: Random, photons: int) -> np.ndarray:
    return random.poisson(photons * x) / photons


def impulse_noise(x: np.ndarray, random: Random, share: float) -> np.ndarray:
    draws = random.random(x.shape, np.float32)
    return np.where(draws < share, draws < share / 2, x)


def speckle_noise(x: np.ndarray, random: Random, sd: float) -> np.ndarray:
    return x + x * sd * random.standard_normal(x.shape, np.float32)
