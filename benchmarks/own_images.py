"""How well images of a kind that a model never saw are labelled. Writes benchmarks/own_images.md.

Usage: python benchmarks/own_images.py

Each trial adapts through the Python API to 5 classes, and labels other images of those and of a sixth, unknown class.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

import tfmeta
from tfmeta import process
from tfmeta.data import cifar10, femnist, glyphs, omniglot, rotated_mnist
from tfmeta.data.images import Shape
from tfmeta.data.release import default_data_dir
from tfmeta.methods import build_learner, settings_for
from tfmeta.run_folder import Config

WAY, SHOTS, CLASSES, IMAGES, TRIALS, THRESHOLD = 5, (1, 5), 10, 12, 40, 0.8
PRESET = "hf://facebook/dinov2-small"
FOR_PRESET = ("omniglot_lake, test", "CIFAR-10")  # it takes minutes for each


def samples() -> dict[str, np.ndarray]:
    """[class, image, H, W, C], as a user would have them: ink is dark."""
    data_dir, shape, random = default_data_dir(), Shape(), np.random.default_rng(0)
    characters, digits = omniglot.load_lakes_split(data_dir, shape), rotated_mnist.load(data_dir, shape)
    sets = {
        "glyphs": glyphs.load(data_dir, shape),
        "omniglot_lake, test": characters.where(
            (characters.index["split"] == "test") & (characters.index["turns"] == 0)
        ),
        "MNIST": digits.where(digits.index["group"] == "000"),
        "FEMNIST": femnist.load(data_dir, shape),
        "CIFAR-10": cifar10.load_clean(data_dir),
    }
    chosen = {}
    for name, data in sets.items():
        members = list(data.index.drop_duplicates(["label", "source"]).groupby("label").groups.values())
        classes = random.choice(len(members), CLASSES, replace=False)
        images = data.images(np.stack([random.choice(members[k], IMAGES, replace=False) for k in classes]))
        chosen[name] = images if name == "CIFAR-10" else 255 - images
    return chosen


def remember_features(classifier: Any) -> Any:
    """Trials reuse a few images, and a pretrained network is slow."""
    embed, known = classifier._embed.traced, {}

    def features(images: np.ndarray) -> np.ndarray:
        for image in images:
            if image.tobytes() not in known:
                known[image.tobytes()] = embed(image[None])[0]
        return np.stack([known[image.tobytes()] for image in images])

    classifier._embed.traced = features
    classifier._label.traced = lambda state, images: classifier.learner.classify(state, features(images))
    return classifier


def measure(classifier: Any, images: np.ndarray, shot: int) -> dict[str, str]:
    random, known, unknown = np.random.default_rng(shot), [], []
    for _ in range(TRIALS):
        trial = images[random.permutation(CLASSES)[: WAY + 1]][:, random.permutation(IMAGES)]
        classifier.adapt(np.concatenate(trial[:WAY, :shot]), np.arange(WAY).repeat(shot))
        labels = classifier.predict(np.concatenate(trial[:, shot:]))
        truth = np.arange(WAY + 1).repeat(IMAGES - shot)
        known.append(labels.assign(right=labels["label"] == truth)[truth < WAY])
        unknown.append(labels["probability"][truth == WAY])
    scores = pd.concat(known, ignore_index=True)
    bins = (scores["right"] - scores["probability"]).groupby(pd.cut(scores["probability"], np.linspace(0, 1, 11)))
    refused = [(probability < THRESHOLD).mean() for probability in (pd.concat(unknown), scores["probability"])]
    return {
        f"{shot}-shot accuracy": f"{scores['right'].mean():.2f}",
        f"{shot}-shot calibration error": f"{bins.sum().abs().sum() / len(scores):.2f}",
        f"{shot}-shot refused: unknown, known": "{:.2f}, {:.2f}".format(*refused),
    }


def main() -> None:
    process.tune()
    process.load_tensorflow()
    pixels = settings_for(model="knn", color=True)
    models = {
        "pixels": tfmeta.Classifier(build_learner(pixels), Config(pixels, {}, {}, [])),
        "bundled": tfmeta.load(),
        PRESET: remember_features(tfmeta.load(backbone=PRESET)),
    }
    rows = []
    for name, images in samples().items():
        for model, classifier in models.items():
            if model == PRESET and name not in FOR_PRESET:
                continue
            rows.append(
                {"images": name, "model": model}
                | {k: v for s in SHOTS for k, v in measure(classifier, images, s).items()}
            )
            print(rows[-1], flush=True)
    note = (
        f"{WAY}-way; {TRIALS} trials among {CLASSES} random classes of {IMAGES} images each, from seed 0. With so few "
        "images, figures are rough. Calibration error is the expected one, over 10 equal bins. Refused "
        f"is the share below a threshold of {THRESHOLD}."
    )
    table = tabulate(rows, "keys", "github", disable_numparse=True)
    Path(__file__).with_suffix(".md").write_text(f"{table}\n\n{note}\n")


if __name__ == "__main__":
    main()
