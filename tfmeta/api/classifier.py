"""A trained model together with what it has adapted to."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special
from tqdm import tqdm

from tfmeta.api import inputs
from tfmeta.api.inputs import Images, OnError, Source
from tfmeta.api.leave_one_out import LeaveOneOut, leave_one_out
from tfmeta.api.polarity import needs_inverting
from tfmeta.arrays import read_arrays, write_arrays
from tfmeta.atomic import replacing
from tfmeta.data.images import Shape
from tfmeta.engine.fixed_batches import FixedBatches, embedder
from tfmeta.engine.jobs import choose_model, load_learner
from tfmeta.errors import InputError
from tfmeta.methods import METHODS
from tfmeta.methods.learner import Learner, State
from tfmeta.run_folder import Config, RunFolder

_JUDGED_FOR_INK = 1000  # of the support images, at most


class _Adaptation(NamedTuple):
    state: State
    class_names: list
    inverts: bool
    leave_one_out: LeaveOneOut | None = None


def load(path: str | os.PathLike | None = None, backbone: Any = None) -> "Classifier":
    """Opens a run folder or a saved classifier, or without a path the bundled model.

    `backbone` is a KerasHub preset to use without training or, with a path, the Keras model that was trained there.
    """
    network = None if isinstance(backbone, str) else backbone
    if network is not None and path is None:
        raise InputError("Train your backbone with tfmeta.train first, or give the path where it was saved.")
    config, folder = choose_model(path, backbone if network is None else None)
    # An image's label must not depend on the others that happen to be labelled with it.
    norm = "support" if config.settings.norm == "transductive" else config.settings.norm
    classifier = Classifier(load_learner(folder, dataclasses.replace(config.settings, norm=norm), network), config)
    if folder and folder.adapted.exists():
        classifier._restore(folder.adapted)
    if folder and folder.finished:
        classifier.metrics = folder.read_tables()["metrics"]
    return classifier


class Classifier:
    """Get one from `tfmeta.load` or `tfmeta.train`. Adapting changes no weight, so `reset` undoes it exactly."""

    def __init__(self, learner: Learner, config: Config) -> None:
        self.learner, self.config, self.settings = learner, config, learner.settings
        self.by_group = METHODS[self.settings.model].by_group
        self.shape = Shape(self.settings.image_size, self.settings.color)
        self.metrics: pd.DataFrame | None = None  # the run's test scores
        self._adapted: _Adaptation | None = None
        self._embed, self._label = embedder(learner), FixedBatches(learner.label, self.shape.size)
        self._fold = tf.function(learner.fold, autograph=False) if self.by_group else None

    @property
    def class_names(self) -> list:
        return self._current().class_names

    @property
    def leave_one_out(self) -> LeaveOneOut | None:
        """How many support images the others label rightly, if there were enough to tell."""
        return self._current().leave_one_out

    def adapt(self, images: Images, labels: Sequence | None = None, on_error: OnError = None) -> Self:
        """Starts afresh from a labelled support set or, for an ARM model, from unlabelled images of one group."""
        if not self.by_group:
            self._adapted = self._from_support(inputs.labelled(images, labels), on_error)
        elif labels is not None:
            raise InputError(f"{self.settings.model} knows its classes, and adapts without labels.")
        else:
            self.reset().stream(images, on_error=on_error, shuffle=True)
        return self

    def reset(self) -> Self:
        self._adapted = None
        return self

    def probabilities(self, images: Images, on_error: OnError = None) -> pd.DataFrame:
        """A row for each image and a column for each class."""
        sources = inputs.sources_of(images)
        rows = {
            p: row
            for positions, rows in self._scored(sources, on_error)
            for p, row in zip(positions, rows, strict=True)
        }
        return pd.DataFrame(list(rows.values()), [sources[position].name for position in rows], self.class_names)

    def predict(self, images: Images, threshold: float = 0, on_error: OnError = None) -> pd.DataFrame:
        """The columns path, label and probability. Below the threshold the label is missing: none of these."""
        sources = inputs.sources_of(images)
        return self._labels(sources, self._scored(sources, on_error), threshold)

    def stream(
        self, images: Images, threshold: float = 0, on_error: OnError = None, shuffle: bool = False
    ) -> pd.DataFrame:
        """For ARM: `predict`, adapting to these images as it goes and remembering those of earlier calls.

        Images that are sorted by class mislead it. `shuffle` takes them in a fixed random order.
        """
        if not self.by_group:
            raise InputError(f"{self.settings.model} adapts to labelled examples, so it cannot stream. Use predict.")
        sources = inputs.sources_of(images)
        order = np.random.default_rng(0).permutation(len(sources)) if shuffle else np.arange(len(sources))
        scored = self._streamed([sources[position] for position in order], on_error)
        return self._labels(sources, ((order[positions], rows) for positions, rows in scored), threshold)

    def save(self, path: str | os.PathLike) -> None:
        """Writes a folder that `tfmeta.load` and the commands open. It holds the adapted state, but no image."""
        folder = RunFolder(Path(path).expanduser())
        if folder.path.exists() and not folder.adapted.exists() and any(folder.path.iterdir()):
            raise InputError(f"{folder.path} is neither empty nor a saved classifier. Choose another folder.")
        state, *facts = self._adapted or ({},)
        with replacing(folder.model) as model:
            self.learner.save(model)
            write_arrays(folder.adapted, tf.nest.flatten(state), facts=facts)
        folder.write_config(self.config)

    def export(self, path: str | os.PathLike) -> None:
        """Writes a model that runs without tfmeta: NAME.onnx, NAME.tflite, or else a SavedModel folder."""
        from tfmeta.api.exporting import export

        adapted = self._current()

        def probabilities(pixels: tf.Tensor) -> tf.Tensor:
            state = tf.nest.map_structure(lambda part: tf.constant(part.numpy()), adapted.state)  # inside the graph
            logits = self.learner.label(state, 255 - pixels if adapted.inverts else pixels)
            return tf.nn.softmax(logits / self._temperature())

        export(probabilities, self.shape, adapted.class_names, Path(path).expanduser())

    def _current(self) -> _Adaptation:
        if not self._adapted and not self.by_group:
            raise InputError("This model needs examples of each class first. Give --support, or call adapt.")
        return self._adapted or _Adaptation(self.learner.start(), self.config.class_names, False)

    def _temperature(self) -> float:
        return self.leave_one_out.temperature if self.leave_one_out else 1.0

    def _from_support(self, support: Sequence[tuple[Source, Any]], on_error: OnError) -> _Adaptation:
        embedded, given, inverts = self._embed_support(support, on_error)
        names = sorted({label for _, label in support})
        if empty := set(names) - set(given):
            raise InputError(f"No support image of the class {min(empty)} can be read.")
        if len(names) < 2:
            raise InputError("The support set needs 2 or more classes.")
        if not METHODS[self.settings.model].any_way and len(names) != self.settings.way:
            raise InputError(
                f"This {self.settings.model} tells {self.settings.way} classes apart, but the support set has "
                f"{len(names)}. Train it with --way={len(names)}, or use a protonet."
            )
        labels = pd.Index(names).get_indexer(given)
        state = self.learner.adapt(self.learner.start(), tf.constant(embedded), self.learner.labels_of(labels))
        return _Adaptation(state, names, inverts, leave_one_out(self.learner, embedded, labels))

    def _embed_support(self, support: Sequence[tuple[Source, Any]], on_error: OnError) -> tuple[np.ndarray, list, bool]:
        """The embeddings and labels of the readable images, and whether they were inverted."""
        distinct = {}  # a copy would count twice, and would give its twin away in leave-one-out
        for positions, pixels in inputs.batches([one for one, _ in support], self.shape, self._embed.size, on_error):
            for position, image in zip(positions, pixels, strict=True):
                distinct[support[position][1], hashlib.sha256(image.tobytes()).digest()] = image
        if not (images := list(distinct.values())):
            raise InputError("No support image can be read.")
        inverts = needs_inverting(np.stack(images[:: 1 + len(images) // _JUDGED_FOR_INK]), self.settings)
        batches = (np.stack(images[i : i + self._embed.size]) for i in range(0, len(images), self._embed.size))
        embedded = np.concatenate([self._embed(255 - pixels if inverts else pixels) for pixels in batches])
        return embedded, [label for label, _ in distinct], inverts

    def _scored(self, sources: Sequence[Source], on_error: OnError) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        adapted = self._current()
        for positions, pixels in inputs.batches(sources, self.shape, self._embed.size, on_error):
            inverts = adapted.inverts if self._adapted else needs_inverting(pixels, self.settings)
            logits = self._label(255 - pixels if inverts else pixels, adapted.state)
            yield positions, special.softmax(logits / self._temperature(), -1)

    def _streamed(self, sources: Sequence[Source], on_error: OnError) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        assert self._fold
        for positions, pixels in inputs.batches(sources, self.shape, self.settings.batch_size, on_error):
            adapted = self._adapted or _Adaptation(
                self.learner.start_stream(), self.config.class_names, needs_inverting(pixels, self.settings)
            )
            state, logits = self._fold(adapted.state, (255 - pixels if adapted.inverts else pixels)[None])
            self._adapted = adapted._replace(state=state)
            yield positions, tf.nn.softmax(logits[0]).numpy()

    def _labels(
        self, sources: Sequence[Source], scored: Iterator[tuple[Any, np.ndarray]], threshold: float
    ) -> pd.DataFrame:
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold is a probability, from 0 to 1, not {threshold}.")
        best, probability = np.zeros(len(sources), int), np.full(len(sources), np.nan)
        with tqdm(desc="Labelling", total=len(sources), unit=" images", delay=1, leave=False, disable=None) as bar:
            for positions, rows in scored:
                best[positions], probability[positions] = rows.argmax(-1), rows.max(-1)
                bar.update(len(rows))
        labels = pd.Series(np.array(self.class_names, object)[best]).where(probability >= threshold, None)
        table = pd.DataFrame({"path": [source.name for source in sources], "label": labels, "probability": probability})
        return table.dropna(subset="probability").reset_index(drop=True)

    def _restore(self, path: Path) -> None:
        try:
            arrays, facts = read_arrays(path, "facts")
            if facts:
                names, inverts, check = facts
                state = tf.nest.pack_sequence_as(self._any_state(), list(map(tf.constant, arrays)))
                self._adapted = _Adaptation(state, names, inverts, check and LeaveOneOut(*check))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged, or does not belong to this model.") from error

    def _any_state(self) -> State:
        """An adapted state, for its structure."""
        classes = 2 if METHODS[self.settings.model].any_way else self.settings.way
        blank = tf.zeros([classes, self.shape.size, self.shape.size, self.settings.channels])
        if self.by_group:
            return self.learner.adapt(self.learner.start_stream(), blank[:1], None)
        return self.learner.adapt(
            self.learner.start(), self.learner.embed(self.learner.start(), blank), tf.eye(classes)
        )
