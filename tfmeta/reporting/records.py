"""The small files that outlive a run folder: results/records/ROW/seedN/."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tfmeta.run_folder import RunFolder, read_csv


class Row(NamedTuple):
    """One configuration of an experiment: a file in flags/, and perhaps one flag that overrides it."""

    flagfile: str
    label: str
    override: str = ""  # name=value
    most_seeds: int = 3

    @property
    def name(self) -> str:
        return f"{self.flagfile}-{re.sub('[=,]', '_', self.override)}" if self.override else self.flagfile


class Records:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, row: Row, seed: int) -> RunFolder:
        return RunFolder(self.root / row.name / f"seed{seed}")

    def runs(self, row: Row) -> dict[int, RunFolder]:
        """The row's finished runs, by seed."""
        folders = (RunFolder(path) for path in sorted((self.root / row.name).glob("seed*")))
        return {int(run.path.name.removeprefix("seed")): run for run in folders if run.finished}

    def missing(self, rows: Iterable[Row]) -> str:
        """A sentence for a table's note, if any of these rows has no record."""
        names = [row.name for row in rows if not self.runs(row)]
        return f" Not run yet: {', '.join(names)}." if names else ""

    def read(self, rows: Iterable[Row], filename: str) -> pd.DataFrame:
        """One CSV file of every run of these rows, with the columns row, method, trained_on and seed in front."""
        frames = []
        for row in rows:
            for seed, run in self.runs(row).items():
                if (run.path / filename).exists():
                    settings = run.read_config().settings
                    trained_on = " + ".join(settings.train) if settings.steps else "nothing"
                    key = {"row": row.name, "method": row.label, "trained_on": trained_on, "seed": seed}
                    frames.append(pd.DataFrame([key]).join(read_csv(run.path / filename), how="cross"))
        if not frames:
            raise NoRecordsError(f"{self.root} has no {filename} of its runs")
        return pd.concat(frames, ignore_index=True)


class NoRecordsError(Exception):
    """None of an output's runs is finished."""


def over_seeds(scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean accuracy, its standard deviation over seeds, and one run's 95% interval over episodes."""
    columns = {"accuracy": ("accuracy", "mean"), "sd_seeds": ("accuracy", "std"), "ci95_episodes": ("ci95", "mean")}
    return scores.groupby(keys, sort=False).agg(**columns, seeds=("seed", "nunique")).reset_index()
