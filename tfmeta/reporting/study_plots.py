"""The few-shot study's plots."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tfmeta.data.image_set import ImageSet
from tfmeta.data.shifts import SHIFTS, shifted
from tfmeta.reporting import study
from tfmeta.reporting.plot import Plot, curve, legend, log_ticks, panels
from tfmeta.reporting.records import Records, Row, over_seeds

_AXIS_TITLES = {"shear": "Shear (radians)", "scale": "Scale"}


def dataset_examples(sets: Mapping[str, ImageSet]) -> Plot:
    plot, axes = panels(len(sets), 1, "Training images as the networks see them, each from another class.", (7.4, 1))
    for (panel,), data in zip(axes, sets.values(), strict=True):
        classes = data.split("train").where(data.split("train").index["turns"] == 0)
        firsts = classes.index.drop_duplicates("label").index
        _strip(panel, classes.images(np.random.default_rng(0).choice(firsts, 10, replace=False)), data.name)
    return plot


def shift_examples(sets: Mapping[str, ImageSet]) -> Plot:
    (data,) = sets.values()
    image = data.split("train").images(np.array([0]))
    plot, axes = panels(len(SHIFTS), 1, f"One image of {data.name} at every level, warped after resizing.", (7.4, 1.3))
    for (panel,), (name, shift) in zip(axes, SHIFTS.items(), strict=True):
        images = np.concatenate([shifted(image, name, level) for level in shift.levels])
        _strip(panel, images, _AXIS_TITLES[name], [f"{level:g}" for level in shift.levels])
    return plot


def shift_vanilla(records: Records) -> Plot:
    scores = records.read(study.VANILLA, study.SHIFTS_FILE)
    plot, (axes,) = panels(1, 2, _shift_note(scores) + _progress(records, study.VANILLA), sharey="all")
    for panel, shift in zip(axes, SHIFTS, strict=True):
        _shift_panel(panel, scores, shift, study.VANILLA)
    axes[0].set_ylabel("Accuracy")
    legend(axes[0], ncols=2, loc="center")
    return plot


def shift_regularized(records: Records) -> Plot:
    scores = records.read(study.REGULARIZED, study.SHIFTS_FILE)
    note = f"{_shift_note(scores)} MR is meta-regularization.{_progress(records, study.REGULARIZED)}"
    plot, axes = panels(2, 2, note, sharey="row")
    for column, family in zip(axes.T, (study.ANILS, study.PROTONETS), strict=True):
        for panel, shift in zip(column, SHIFTS, strict=True):
            _shift_panel(panel, scores, shift, (*family, study.MAML))
        column[0].set_title(family[0].label)
        legend(column[0], loc="lower center")
    for panel in axes[:, 0]:
        panel.set_ylabel("Accuracy")
    return plot


def regularizer_sweeps(records: Records) -> Plot:
    scores = records.read(study.SWEPT, "metrics.csv")
    note = f"{study.protocol(scores)}\nOne seed. Bands: 95% over episodes. Dashed: without the regularizer."
    plot, (axes,) = panels(1, len(study.SWEEPS), note + _progress(records, study.SWEPT), (2.6, 2.7), sharey="all")
    scores = scores.set_index("row")
    for panel, (name, values) in zip(axes, study.SWEEPS.items(), strict=True):
        levels = pd.Series(values, dtype=float)
        for style, base in enumerate(study.SWEEP_BASES):
            if base.name in scores.index:
                swept = scores.reindex([base._replace(override=f"{name}={value}").name for value in values])
                curve(panel, levels, swept["accuracy"], swept["ci95"], base.label, style, marks=True)
                dashes = (4 * style, (3, 5))  # out of step, so that neither line hides the other
                panel.axhline(scores.loc[base.name, "accuracy"], color=panel.lines[-1].get_color(), ls=dashes, lw=0.9)
        log_ticks(panel, levels.tolist())
        panel.set_xticklabels(values)
        panel.set(xlabel=f"--{name}", xlim=(levels.min() / 1.3, levels.max() * 1.3))
    axes[0].set_ylabel("Validation accuracy")
    legend(axes[0])
    return plot


def training_curves(records: Records) -> Plot:
    history = records.read(study.REGULARIZED, "history.csv")
    note = (
        f"Trained on {history['trained_on'].iloc[0]}; mean of {study.seed_count(history)}. MR is meta-regularization."
        "\nProtoNet trains on more ways than it is validated on, so its training figures are of a harder task."
    )
    plot, axes = panels(2, 3, note + _progress(records, study.REGULARIZED), (3, 2.5))
    for panels_of_family, family in zip(axes, ((*study.ANILS, study.MAML), study.PROTONETS), strict=True):
        draw_histories(panels_of_family, {row.label: history[history["row"] == row.name] for row in family})
    return plot


def draw_histories(axes: Sequence[Axes], histories: Mapping[str, pd.DataFrame]) -> None:
    """Three panels of training curves. Rows of one history that have the same step are averaged."""
    titles = {"train/cross_entropy": "Training loss", "train/accuracy": "Training accuracy"}
    for panel, (column, title) in zip(axes, (titles | {"val/accuracy": "Validation accuracy"}).items(), strict=True):
        for style, (label, history) in enumerate(histories.items()):
            if column in history and len(means := history.groupby("step")[column].mean().dropna()):
                curve(panel, means.index, means, None, label, style, marks=len(means) < 20)
        panel.set(xlabel="Step", ylabel=title)
    legend(axes[0])


def _shift_panel(panel: Axes, scores: pd.DataFrame, shift: str, rows: Sequence[Row]) -> None:
    summary = over_seeds(scores[scores["shift"] == shift], ["row", "level"])
    for style, row in enumerate(rows):
        if len(own := summary[summary["row"] == row.name]):
            band = own["sd_seeds"].fillna(own["ci95_episodes"])
            curve(panel, own["level"], own["accuracy"], band, row.label, style, marks=True)
    if shift == "scale":
        log_ticks(panel, SHIFTS[shift].levels)
    panel.set_xlabel(_AXIS_TITLES[shift])


def _progress(records: Records, rows: Sequence[Row]) -> str:
    done = sum(bool(records.runs(row)) for row in rows)
    return "" if done == len(rows) else f"\nIncomplete: {done} of {len(rows)} configurations are run."


def _shift_note(scores: pd.DataFrame) -> str:
    bands = "Bands: standard deviation over seeds, or for one seed 95% over episodes."
    return f"{study.protocol(scores)}\n{study.seed_count(scores)}. {bands}\n{study.NORMS}"


def _strip(panel: Axes, images: np.ndarray, title: str, labels: Sequence[str] = ()) -> None:
    framed = np.pad(images[..., 0], ((0, 0), (0, 0), (1, 1)), constant_values=255)
    panel.imshow(np.hstack(list(framed)), cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    panel.set_xticks((np.arange(len(labels)) + 0.5) * framed.shape[2] - 0.5, labels)
    panel.set(yticks=[], frame_on=False)
    panel.set_title(title, loc="left", fontsize=9, pad=3)
    panel.grid(False)
    panel.tick_params(length=0)
