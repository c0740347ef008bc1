"""The one training loop."""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfmeta.data.episodes import Mixture
from tfmeta.data.groups import GroupSampler
from tfmeta.data.task import Batch
from tfmeta.engine import checkpoint
from tfmeta.engine.board import Board
from tfmeta.engine.checkpoint import Progress
from tfmeta.engine.cluster import Cluster
from tfmeta.engine.evaluator import Evaluator
from tfmeta.engine.gradients import MetaGradient
from tfmeta.engine.optimizers import optimizer_for
from tfmeta.engine.plan import Tests
from tfmeta.errors import DivergedError
from tfmeta.methods.learner import Learner
from tfmeta.nets.noise import subseed
from tfmeta.process import deferred_signals

LOG_EVERY = 50  # or a tenth of a short run
CHECKPOINT_EVERY = 500  # when there is no validation
_JITTER = 2**30  # a subseed that no task has


class Trainer:
    def __init__(
        self, evaluator: Evaluator, training: Mixture | GroupSampler, validation: Tests, cluster: Cluster | None = None
    ) -> None:
        self.cluster = cluster or Cluster()
        self.evaluator, self.training, self.validation = evaluator, training, validation
        self.learner: Learner = evaluator.learner
        self.settings = self.learner.settings
        self.optimizer = optimizer_for(self.settings)
        self.optimizer.build(self.learner.trainable_variables)
        self._best = [keras.Variable(weight.numpy(), trainable=False) for weight in self.learner.weights]
        self._gradient = MetaGradient(self.learner, self.cluster.strategy)
        # Compiled, Adam's hundreds of small operations become one.
        self._update = tf.function(lambda gradients: self.optimizer.apply(gradients), jit_compile=True, autograph=False)
        self.step = tf.function(self._step, autograph=False)
        self._measure = tf.function(self.learner.measure, autograph=False)
        self._calibration = training.calibration()

    def fit(self, path: Path, board: Board, show_progress: bool = True) -> Progress:
        """Trains from the checkpoint at `path`, if there is one, and leaves the selected weights in the learner."""
        settings = self.settings
        variables = [*self.learner.weights, *self.optimizer.variables, *self._best]
        progress = checkpoint.restore(path, variables) if path.exists() else Progress()
        began = time.perf_counter() - progress.seconds
        log_every = max(1, min(LOG_EVERY, settings.steps // 10))
        latest: dict[str, float] = {}
        pace = {"mininterval": 0.2 if sys.stderr.isatty() else 10, "disable": not show_progress}
        bar = tqdm(desc="Training", total=settings.steps, initial=progress.step, unit="step", **pace)
        with deferred_signals() as signals, bar:
            for must_stop in self._steps(progress, signals):
                bar.update()
                is_due = progress.step == settings.steps or not progress.step % (
                    settings.eval_every or CHECKPOINT_EVERY
                )
                if is_due or not progress.step % log_every:
                    row = self._close_row(progress, validates=is_due)
                    board.scalars(progress.step, row)
                    latest |= {name: row[name] for name in ("train/loss", "val/accuracy") if name in row}
                    bar.set_postfix(latest, refresh=False)
                if is_due or must_stop:
                    progress.seconds = time.perf_counter() - began
                    checkpoint.save(path, progress, variables)
        if progress.best_step:
            self.learner.set_weights([weight.numpy() for weight in self._best])
        elif progress.step or not settings.pretrained:
            self._calibrate()
            progress.best_step = progress.step
        return progress

    def assist(self) -> None:
        """Takes the chief's steps with it, and leaves validating and saving to it."""
        progress = Progress()
        with deferred_signals() as signals:
            for _ in self._steps(progress, signals):
                progress.unlogged.clear()

    def _steps(self, progress: Progress, signals: Sequence[int]) -> Iterator[bool]:
        """Goes on from where the chief is. After each step, yields whether some worker was told to stop."""
        self.cluster.copy_from_chief([*self.learner.weights, *self.optimizer.variables])
        progress.step = int(self.cluster.from_chief(np.array(progress.step)))
        while progress.step < self.settings.steps:
            progress.unlogged.append(self._advance(progress))
            must_stop = self.cluster.any(bool(signals))
            yield must_stop
            if must_stop:
                self.cluster.any(True)  # no worker leaves before the chief has saved
                raise KeyboardInterrupt

    def _close_row(self, progress: Progress, validates: bool) -> dict[str, float]:
        steps, progress.unlogged = progress.unlogged, []
        row = {f"train/{name}": float(np.mean([step[name] for step in steps])) for name in steps[0]}
        if validates and self.validation:
            row |= self._validate(progress)
        progress.history.append({"step": progress.step} | row)
        return row

    def _advance(self, progress: Progress) -> dict[str, float]:
        seed = np.array([self.settings.seed, progress.step], np.int32)
        figures = {name: float(value) for name, value in self.step(self.training.batch(progress.step), seed).items()}
        progress.step += 1
        if broken := [name for name, value in figures.items() if not np.isfinite(value)]:
            raise DivergedError(
                f"Training diverged at step {progress.step}: {' and '.join(broken)} not finite. The last good "
                "checkpoint is kept. Try a lower --learning_rate or --inner_rate."
            )
        return figures

    def _step(self, batch: Batch, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        batch = batch._replace(images=self.learner.prepare(batch.images, subseed(seed, _JITTER)))
        gradients, figures = self._gradient(batch, seed)
        self._update(gradients)
        return figures | {"gradient_norm": tf.linalg.global_norm(gradients)}

    def _calibrate(self) -> None:
        """A batch at a time: in one graph, all their maps could be in memory at once."""
        self.learner.store([self._measure(images) for images in self._calibration])

    def _validate(self, progress: Progress) -> dict[str, float]:
        self._calibrate()
        score, figures = self.evaluator.validate(self.validation)
        if score >= progress.best_accuracy:
            progress.best_step, progress.best_accuracy = progress.step, score
            for best, weight in zip(self._best, self.learner.weights, strict=True):
                best.assign(weight)
        return figures
