"""Testing a learner on groups, in batches and as streams."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from tfmeta.data.groups import Grouped
from tfmeta.engine.evaluator import Evaluator, pieces
from tfmeta.methods.group_learner import GroupLearner
from tfmeta.methods.learner import State

_PIXELS_AT_ONCE = 200 * 28 * 28


class GroupEvaluator(Evaluator):
    learner: GroupLearner

    def __init__(self, learner: GroupLearner) -> None:
        super().__init__(learner)
        self._classifier = functools.cache(self._trace_classifier)
        self._fold = tf.function(learner.fold, autograph=False)
        self._images_at_once = max(1, _PIXELS_AT_ONCE // learner.settings.image_size**2)

    def predictions(self, test: Grouped, adapt: bool = True) -> np.ndarray:
        """A class for each example, after adapting to the batch that it is in. Nothing carries over."""
        size = self.learner.settings.batch_size
        batches = test.test_batches(size)
        full = [batch for batch in batches if len(batch) == size]
        together = 1 if adapt and self.learner.adapts_weights else max(1, self._images_at_once // size)
        stacked = len(full) - len(full) % together
        stacks = [np.stack(full[start : start + together]) for start in range(0, stacked, together)]
        alone = [batch[None] for batch in full[stacked:] + [batch for batch in batches if len(batch) < size]]
        predicted = np.empty_like(test.labels)
        for shape, chunks in (((together, size), stacks), ((1, None), alone)):  # two traces, whatever the sizes
            for positions in chunks:
                predicted[positions] = self._classifier(shape, adapt)(test.data.images(positions))
        return predicted

    def stream(self, images: np.ndarray) -> np.ndarray:
        """Streams [stream, example, H, W, C] -> the class given to each example as it arrives."""
        state: State = self.learner.start_stream()
        logits = []
        for index in range(images.shape[1]):
            state, latest = self._fold(state, images[:, index : index + 1])
            logits.append(latest)
        return np.concatenate(logits, 1).argmax(-1)

    def validate(self, tests: Sequence[Grouped]) -> tuple[float, dict[str, float]]:
        (test,) = tests
        scores = _by_group(test, self.predictions(test)).set_index("group")["accuracy"]
        return scores["worst"], {"val/accuracy": scores["all"], "val/worst_group": scores["worst"]}

    def report(self, tests: Sequence[Grouped]) -> dict[str, pd.DataFrame]:
        each = [self._tables(test) for test in tests]
        return {name: pd.concat([tables[name] for tables in each], ignore_index=True) for name in each[0]}

    def _tables(self, test: Grouped) -> dict[str, pd.DataFrame]:
        predicted = self.predictions(test)
        tables = {"metrics": self._metrics(test, predicted), "mistakes": _mistakes(test, predicted)}
        if self.learner.adapts:
            tables["unadapted"] = self._metrics(test, self.predictions(test, adapt=False))
            if self.learner.settings.streams:
                tables["streaming"] = self._streaming(test)
        return tables

    def _metrics(self, test: Grouped, predicted: np.ndarray) -> pd.DataFrame:
        scores, settings = _by_group(test, predicted), self.learner.settings
        key = pd.DataFrame({"dataset": test.data.name, "shift": "none", "level": 0}, scores.index)
        if (origins := test.data.index.groupby("group")["origin"].first()).any():
            scores["origin"] = scores["group"].map(origins).fillna(" and ".join(sorted(set(origins))))
        return key.join(scores).assign(split=settings.split, batch_size=settings.batch_size, classes=test.classes)

    def _streaming(self, test: Grouped) -> pd.DataFrame:
        """Accuracy against the number of examples seen. Each group's first batches are replayed one by one."""
        batches = test.test_batches(self.learner.settings.batch_size)
        first = pd.Series([test.groups[batch[0]] for batch in batches])
        kept = first.index[first.groupby(first).cumcount() < self.learner.settings.streams]
        # A short stream is filled up with repeats, after its end, where they affect nothing that is counted.
        length = max(len(batches[index]) for index in kept)
        positions = np.stack([np.resize(batches[index], length) for index in kept])
        counted = np.arange(length) < np.array([len(batches[index]) for index in kept])[:, None]
        together = 1 if self.learner.adapts_weights else min(self._images_at_once, len(positions))
        chunks = (np.resize(chunk, (together, length)) for chunk in pieces(positions, together))
        predicted = np.concatenate([self.stream(test.data.images(chunk)) for chunk in chunks])[: len(positions)]
        right = pd.DataFrame(np.where(counted, predicted == test.labels[positions], np.nan))
        by_group = right.groupby(first[kept].to_numpy())
        summary = _mean_of_groups(by_group.mean(), by_group.count())
        return pd.DataFrame({"dataset": test.data.name, "seen": right.columns + 1, **summary, "images": right.count()})

    def _trace_classifier(self, shape: tuple[int, int | None], adapt: bool) -> Callable[[np.ndarray], tf.Tensor]:
        settings, run = self.learner.settings, self.learner.fold if adapt else self.learner.predict
        spec = tf.TensorSpec([*shape, settings.image_size, settings.image_size, settings.channels], tf.uint8)
        return tf.function(lambda images: tf.argmax(run(self.learner.start(), images)[1], -1), [spec], autograph=False)


def _by_group(test: Grouped, predicted: np.ndarray) -> pd.DataFrame:
    """The unweighted mean over groups, the worst group, and then each group."""
    counts = np.bincount(test.groups)
    accuracy = np.bincount(test.groups, predicted == test.labels) / counts
    ci95 = 1.96 * np.sqrt(accuracy * (1 - accuracy) / counts)
    each = pd.DataFrame({"group": test.group_names, "accuracy": accuracy, "ci95": ci95, "images": counts})
    mean = {"group": "all", **_mean_of_groups(each["accuracy"], each["images"]), "images": counts.sum()}
    worst = each.iloc[accuracy.argmin()].to_dict() | {"group": "worst"}
    return pd.concat([pd.DataFrame([mean, worst]), each], ignore_index=True)


def _mistakes(test: Grouped, predicted: np.ndarray) -> pd.DataFrame:
    guesses = test.data.index[["group", "label"]].assign(predicted=np.array(test.class_names)[predicted])
    wrong = guesses[predicted != test.labels].reset_index(names="position")
    return pd.DataFrame({"dataset": test.data.name}, wrong.index).join(wrong)


def _mean_of_groups(accuracy: pd.DataFrame | pd.Series, counts: pd.DataFrame | pd.Series) -> dict:
    variance = (accuracy * (1 - accuracy) / counts).sum() / accuracy.count() ** 2
    return {"accuracy": accuracy.mean(), "ci95": 1.96 * np.sqrt(variance)}
