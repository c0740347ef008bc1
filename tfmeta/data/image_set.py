"""A labelled data set in memory."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pandas as pd

SPLITS = {"train": "training", "val": "validation", "test": "testing"}


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """`pixels` is uint8 [N, H, W, C]. `index` has a row for each example, with these columns:

    row      its position in `pixels`
    digest   a hash of the picture before resizing, the same for all its copies
    label    its class's name
    split    train, val or test
    source   the physical object that it shows; a source is never on both sides of an episode
    group    the font, writer or the like that it comes from; empty if the data has none
    turns    quarter turns to apply to it
    origin   for a corrupted image, whether it is official or was generated here; otherwise empty
    """

    name: str
    pixels: np.ndarray
    index: pd.DataFrame

    @classmethod
    def of(cls, name: str, pixels: np.ndarray, index: pd.DataFrame) -> Self:
        """Fills in the optional columns, removes copies, and sorts by content so that file order cannot matter.

        A picture filed under two labels is dropped from both.
        """
        defaults = {"source": index["digest"], "group": "", "turns": 0, "split": "", "origin": ""}
        index = index.assign(**{column: value for column, value in defaults.items() if column not in index})
        index = index.sort_values(["label", "source", "digest"]).drop_duplicates(["label", "digest"])
        index = index.drop_duplicates("digest", keep=False)
        return cls(name, pixels, index[["row", "digest", "label", *defaults]].reset_index(drop=True))

    @classmethod
    def union(cls, name: str, parts: Sequence[Self]) -> Self:
        """Classes with the same label merge."""
        offsets = np.cumsum([0] + [len(part.pixels) for part in parts[:-1]])
        rows = [part.index.assign(row=part.index["row"] + offset) for part, offset in zip(parts, offsets, strict=True)]
        return cls.of(name, np.concatenate([part.pixels for part in parts]), pd.concat(rows, ignore_index=True))

    @property
    def has_groups(self) -> bool:
        return bool((self.index["group"] != "").any())

    def with_index(self, index: pd.DataFrame) -> Self:
        return dataclasses.replace(self, index=index.reset_index(drop=True))

    def where(self, keep: pd.Series) -> Self:
        return self.with_index(self.index[keep])

    def split(self, split: str) -> Self:
        return self.where(self.index["split"] == split)

    def images(self, positions: np.ndarray) -> np.ndarray:
        """The examples at these positions of the index: [...] -> uint8 [..., H, W, C]."""
        images = self.pixels[self.index["row"].to_numpy()[positions]]
        turns = self.index["turns"].to_numpy()[positions]
        for count in (1, 2, 3):
            images[turns == count] = np.rot90(images[turns == count], count, (1, 2))
        return images

    def counts(self) -> dict[str, int]:
        return {"classes": self.index["label"].nunique(), "images": len(self.index)}

    def fingerprint(self) -> str:
        """Changes with the pictures, their labels or their splits, but not with how they are stored or resized."""
        columns = ("\0".join(self.index[column].tolist()) for column in ("digest", "label", "split", "source"))
        return hashlib.sha256("\n".join(columns).encode()).hexdigest()[:16]


def split_by_number(number: int) -> str:
    """One class in five is for testing and one for validation."""
    return {1: "test", 3: "val"}.get(number % 5, "train")


def in_hash_order(names: Iterable[str]) -> list[str]:
    """A fixed shuffle, for making splits: neighbours in the alphabet tend to be related."""
    return sorted(set(names), key=lambda name: hashlib.sha256(name.encode()).digest())
