"""What a run shows in TensorBoard."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

from tfmeta.settings import Settings, as_text

_MOST_SHOWN = 20  # rows and columns of the sample episode


class Board:
    def __init__(self, folder: Path) -> None:
        self._writer = tf.summary.create_file_writer(str(folder), flush_millis=5000)

    def settings(self, settings: Settings) -> None:
        values = dataclasses.asdict(settings).items()
        with self._writer.as_default():
            hparams.hparams({name: as_text(value) if isinstance(value, tuple) else value for name, value in values})

    def episode(self, grid: np.ndarray) -> None:
        """Shows images [columns, rows, H, W, C]."""
        grid = grid[:_MOST_SHOWN, :_MOST_SHOWN]
        columns, rows, height, width, _ = grid.shape
        sheet = grid.transpose(1, 2, 0, 3, 4).reshape(1, rows * height, columns * width, -1)
        with self._writer.as_default():
            tf.summary.image("sample_episode", sheet, step=0)

    def scalars(self, step: int, figures: Mapping[str, float]) -> None:
        with self._writer.as_default():
            for name, value in figures.items():
                tf.summary.scalar(name, value, step=step)

    def close(self) -> None:
        self._writer.close()
