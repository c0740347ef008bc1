"""A user's own runs, side by side."""

import dataclasses
from collections.abc import Sequence

import pandas as pd

from tfmeta.errors import InputError
from tfmeta.reporting.plot import Plot, panels
from tfmeta.reporting.study_plots import draw_histories
from tfmeta.reporting.table import Table
from tfmeta.run_folder import RunFolder, read_csv
from tfmeta.settings import as_text


def compare(folders: Sequence[RunFolder]) -> tuple[Table, Plot]:
    """Test accuracies beside the settings that differ, and the training curves."""
    names_differ = len({folder.path.resolve().name for folder in folders}) == len(folders)
    runs = {folder.path.resolve().name if names_differ else str(folder.path): folder for folder in folders}
    settings = pd.DataFrame([{"run": name} | _settings(folder) for name, folder in runs.items()]).map(as_text)
    settings = settings[[name for name in settings if name in ("run", "model") or settings[name].nunique() > 1]]
    scores = pd.concat([read_csv(folder.metrics).assign(run=name) for name, folder in runs.items()])
    scores = scores.query("shift == 'none' and group == 'all'")[["run", "dataset", "accuracy", "ci95"]]
    cells = scores.assign(cell=[f"{row.accuracy:.4f} ± {row.ci95:.4f}" for row in scores.itertuples()])
    shown = settings.join(cells.pivot(index="run", columns="dataset", values="cell"), on="run")
    table = Table(shown, settings.merge(scores), "Accuracy ± its 95% interval over episodes. Settings that differ.")

    plot, (axes,) = panels(1, 3, "", (3.2, 2.7))
    draw_histories(axes, {name: read_csv(folder.history) for name, folder in runs.items() if folder.history.exists()})
    return table, plot


def _settings(folder: RunFolder) -> dict[str, object]:
    settings = folder.read_config().settings
    if not folder.finished:
        raise InputError(f"The run in {folder.path} is not finished. To finish it, repeat its command.")
    return dataclasses.asdict(settings)
