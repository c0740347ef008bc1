"""The tables that `run` and `evaluate` print."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from tabulate import tabulate

from tfmeta.data.image_set import SPLITS

NO_LABEL = "(none of these)"
_MOST_ROWS = 20  # with more, only the summaries are printed


def describe(tables: Mapping[str, pd.DataFrame]) -> str:
    if "way" in tables["metrics"]:
        return _episodes(tables["metrics"], tables.get("inner_steps"))
    text = _groups(tables["metrics"], tables.get("unadapted"))
    return f"{text}\n\n{_streaming(tables['streaming'])}" if "streaming" in tables else text


def describe_labels(labels: pd.DataFrame, counts_only: bool) -> str:
    labels = labels.assign(label=labels["label"].fillna(NO_LABEL))
    if counts_only:
        labels = labels.groupby("label")["probability"].agg(images="size", mean_probability="mean").reset_index()
    cells = labels.map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else cell)
    return tabulate(cells, headers="keys", showindex=False, disable_numparse=True)


def _episodes(metrics: pd.DataFrame, stages: pd.DataFrame | None) -> str:
    first = metrics.iloc[0]
    title = (
        f"{first['way']}-way {first['shot']}-shot on the classes for {SPLITS[first['split']]}: "
        f"{first['episodes']:,} episodes, {first['query']} queries a class, --norm={first['norm']}"
    )
    is_clean = metrics["shift"] == "none"
    columns = {"dataset": metrics["dataset"]}
    if not is_clean.all():
        columns |= {"shift": metrics["shift"], "level": metrics["level"].map("{:g}".format).mask(is_clean, "")}
    columns |= _scores(metrics)
    if stages is not None:
        before = stages[stages["inner_step"] == 0].set_index("dataset")["accuracy"]
        columns["before inner steps"] = metrics["dataset"].map(before).map("{:.4f}".format).where(is_clean, "")
    columns |= {name: metrics[name].map("{:,}".format) for name in ("classes", "images")}
    return _titled(title, columns)


def _groups(metrics: pd.DataFrame, unadapted: pd.DataFrame | None) -> str:
    first, is_summary = metrics.iloc[0], metrics["group"].isin(["all", "worst"])
    title = (
        f"Batches of {first['batch_size']} from the groups for {SPLITS[first['split']]}; all is their unweighted mean"
    )
    columns = {"dataset": metrics["dataset"], "group": metrics["group"], **_scores(metrics)}
    if unadapted is not None:
        columns["unadapted"] = unadapted["accuracy"].map("{:.4f}".format)
    columns["images"] = metrics["images"].map("{:,}".format)
    shown = is_summary | (len(metrics) <= _MOST_ROWS)
    return _titled(title, {name: column[shown] for name, column in columns.items()})


def _streaming(streaming: pd.DataFrame) -> str:
    ranges = streaming.groupby(["dataset", np.searchsorted([1, 2, 5, 10, 25, 50, 100], streaming["seen"])], sort=False)
    seen = ranges["seen"].agg(lambda s: f"{s.min()} to {s.max()}" if len(s) > 1 else str(s.min()))
    means = pd.DataFrame({"accuracy": ranges["accuracy"].mean(), "ci95": ranges["ci95"].mean() / ranges.size() ** 0.5})
    columns = {"dataset": ranges["dataset"].first(), "examples seen": seen, **_scores(means)}
    return _titled("As streams, one example at a time; the mean of groups", columns)


def _scores(table: pd.DataFrame) -> dict[str, pd.Series]:
    return {"accuracy": table["accuracy"].map("{:.4f}".format), "95% interval": table["ci95"].map("+/- {:.4f}".format)}


def _titled(title: str, columns: Mapping[str, pd.Series]) -> str:
    return f"{title}\n\n{tabulate(columns, headers='keys', disable_numparse=True)}"
