"""What a run shows in TensorBoard."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

from tfmeta.settings import Settings, as_text

_MOST_SHOWN = 20  # rows and columns of the sample episode


class Board:
    def __init__(self, writer: tf.summary.SummaryWriter) -> None:
        self._writer = writer

    def settings(self, settings: Settings) -> None:
        values = dataclasses.asdict(settings).items()
        with self._summaries():
            hparams.hparams({name: as_text(value) if isinstance(value, tuple) else value for name, value in values})

    def episode(self, grid: np.ndarray) -> None:
        """Shows images [columns, rows, H, W, C]."""
        grid = grid[:_MOST_SHOWN, :_MOST_SHOWN]
        columns, rows, height, width, _ = grid.shape
        sheet = grid.transpose(1, 2, 0, 3, 4).reshape(1, rows * height, columns * width, -1)
        with self._summaries():
            tf.summary.image("sample_episode", sheet, step=0)

    def scalars(self, step: int, figures: Mapping[str, float]) -> None:
        with self._summaries():
            for name, value in figures.items():
                tf.summary.scalar(name, value, step=step)

    @contextlib.contextmanager
    def _summaries(self) -> Iterator[None]:
        with _writing(), self._writer.as_default():
            yield


@contextlib.contextmanager
def open_board(folder: Path) -> Iterator[Board]:
    with _writing():
        writer = tf.summary.create_file_writer(str(folder), flush_millis=5000)
    try:
        yield Board(writer)
    finally:
        with contextlib.suppress(tf.errors.OpError):  # it must not hide the error that ended the run
            writer.close()


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        cause = re.sub(r"\{\{.*?\}\}", "", error.message).strip().partition("\n")[0]
        raise OSError(f"Cannot write TensorBoard's events: {cause}") from error
