"""Testing a learner on episodes."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from tfmeta.data.episodes import EpisodeSampler
from tfmeta.data.image_set import ImageSet
from tfmeta.data.shifts import SHIFTS, levels, shifted
from tfmeta.data.task import Task
from tfmeta.engine.evaluator import Evaluator, pieces
from tfmeta.engine.fixed_batches import embedder
from tfmeta.methods.learner import Learner, accuracy

_VALUES_AT_ONCE = 2**21  # of embeddings, gathered into episodes together
_POSITIONS_AT_ONCE = 2**23

Warp = Callable[[np.ndarray], np.ndarray]


class EpisodeEvaluator(Evaluator):
    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        self._embed = embedder(learner)
        self._scorer = functools.cache(self._trace_scorer)

    def embed(self, data: ImageSet, positions: np.ndarray, warp: Warp | None = None) -> np.ndarray:
        images = map(data.images, pieces(positions, self._embed.size))
        return np.concatenate([self._embed(warp(batch) if warp else batch) for batch in images])

    def accuracies(self, sampler: EpisodeSampler, episodes: int, warp: Warp | None = None) -> np.ndarray:
        """[episodes, stages] for the sampler's first episodes."""
        way, shot, query = sampler.episode
        scores = []
        for indices in pieces(np.arange(episodes), _POSITIONS_AT_ONCE // (way * (shot + query))):
            positions = sampler.positions(indices)
            used = np.bincount(positions.ravel()) > 0
            embedded = self.embed(sampler.data, np.flatnonzero(used), warp)
            episodes_at_once = _VALUES_AT_ONCE // (positions.shape[1] * embedded[0].size)
            for rows in pieces((np.cumsum(used) - 1)[positions], episodes_at_once):
                tasks = sampler.episode.task(embedded[rows])
                specs = Task(*(tf.TensorSpec([None, *part.shape[1:]], part.dtype) for part in tasks))
                scores.append(self._scorer(specs)(tasks).numpy())
        return np.concatenate(scores).astype(np.float64)

    def validate(self, tests: Sequence[EpisodeSampler]) -> tuple[float, dict[str, float]]:
        scores = {test.data.name: self.accuracies(test, self.learner.settings.val_episodes).mean(0) for test in tests}
        stages = np.mean(list(scores.values()), 0)
        figures = {"val/accuracy": stages[-1]}
        if len(scores) > 1:
            figures |= {f"val/accuracy/{name}": score[-1] for name, score in scores.items()}
        if len(stages) > 1:
            figures |= {f"val/inner_step_{step}": score for step, score in enumerate(stages)}
        return stages[-1], figures

    def report(self, tests: Sequence[EpisodeSampler]) -> dict[str, pd.DataFrame]:
        """Tests on each set, clean and at every level of the settings' shifts, always on the same episodes."""
        settings = self.learner.settings
        metrics, stages = [], []
        for sampler in tests:
            clean = self.accuracies(sampler, settings.episodes)
            scores = {("none", 0.0): clean}
            for shift in settings.shift:
                for level in levels(shift):
                    warp = functools.partial(shifted, shift=shift, level=level)
                    is_neutral = shift in SHIFTS and level == SHIFTS[shift].neutral
                    scores[shift, level] = clean if is_neutral else self.accuracies(sampler, settings.episodes, warp)
            name = {"dataset": sampler.data.name}
            method = {"split": settings.split, "norm": settings.norm, "episodes": settings.episodes}
            protocol = method | sampler.episode._asdict() | sampler.data.counts()
            for (shift, level), score in scores.items():
                metrics.append(name | {"shift": shift, "level": level, "group": "all"} | _mean(score[:, -1]) | protocol)
            if clean.shape[1] > 1:
                stages += [name | {"inner_step": step} | _mean(score) for step, score in enumerate(clean.T)]
        return {name: pd.DataFrame(rows) for name, rows in (("metrics", metrics), ("inner_steps", stages)) if rows}

    def _trace_scorer(self, specs: Task) -> Callable[[Task], tf.Tensor]:
        def score(tasks: Task) -> tf.Tensor:
            solve = functools.partial(self.learner.solve_in_stages, self.learner.start())
            if self.learner.per_task:
                logits = tf.map_fn(solve, tasks, fn_output_signature=tf.float32, parallel_iterations=4)
            else:
                logits = tf.vectorized_map(solve, tasks)
            return accuracy(tasks.query_labels[:, None], logits)

        return tf.function(score, [specs], autograph=False)


def _mean(scores: np.ndarray) -> dict[str, float]:
    """The mean over episodes and the half-width of its 95% interval."""
    return {"accuracy": scores.mean(), "ci95": 1.96 * scores.std(ddof=1) / np.sqrt(len(scores))}
