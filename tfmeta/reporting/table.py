"""A table as Markdown, LaTeX and CSV. Text stays text in all three."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tabulate import LATEX_ESCAPE_RULES, tabulate

from tfmeta.atomic import replacing
from tfmeta.run_folder import write_csv


class Table(NamedTuple):
    shown: pd.DataFrame  # text, for people
    numbers: pd.DataFrame  # long form, for programs
    note: str  # how the figures were measured

    def text(self, style: str = "simple") -> str:
        cells = self.shown.fillna("").astype(str)
        if style == "github":
            cells = cells.map(_markdown).rename(columns=_markdown)
        return tabulate(cells, headers="keys", tablefmt=style, showindex=False, disable_numparse=True)

    def save(self, folder: Path, name: str) -> list[Path]:
        markdown, latex, csv = paths = [folder / f"{name}.{suffix}" for suffix in ("md", "tex", "csv")]
        latex_note = self.note.translate(str.maketrans(LATEX_ESCAPE_RULES))
        # After a line break, LaTeX reads a leading [ or * as part of the break.
        body = re.sub(r"(?m)^ (?=[\[*])", " {}", self.text("latex_booktabs"))
        for path, text in (
            (markdown, f"{self.text('github')}\n\n{_markdown(self.note)}\n"),
            (latex, f"{body}\n\\par\\smallskip{{\\footnotesize {latex_note}}}\n"),
        ):
            with replacing(path) as partial:
                partial.write_text(text, encoding="utf-8")
        write_csv(csv, self.numbers)
        return paths


def with_spread(summary: pd.DataFrame) -> pd.Series:
    """The accuracies of `records.over_seeds`, each with its standard deviation if there are several seeds."""
    spread = summary["sd_seeds"].map(lambda sd: "" if pd.isna(sd) else f" ± {sd:.3f}")
    return summary["accuracy"].map("{:.3f}".format) + spread


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text).replace("\n", " ")
