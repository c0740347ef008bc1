"""The table that `run` and `evaluate` print."""

import pandas as pd
from tabulate import tabulate


def accuracy_table(metrics: pd.DataFrame, stages: pd.DataFrame | None = None) -> str:
    first = metrics.iloc[0]
    classes = "test" if first["split"] == "test" else "validation"
    title = (
        f"{first['way']}-way {first['shot']}-shot on {classes} classes: {first['episodes']:,} episodes, "
        f"{first['query']} queries a class, --norm={first['norm']}"
    )
    is_clean = metrics["shift"] == "none"
    columns = {"dataset": metrics["dataset"]}
    if not is_clean.all():
        columns |= {"shift": metrics["shift"], "level": metrics["level"].map("{:g}".format).mask(is_clean, "")}
    columns |= {"accuracy": metrics["accuracy"].map("{:.4f}".format)}
    columns |= {"95% interval": metrics["ci95"].map("+/- {:.4f}".format)}
    if stages is not None and not stages.empty:
        before = stages[stages["inner_step"] == 0].set_index("dataset")["accuracy"]
        columns["before inner steps"] = metrics["dataset"].map(before).map("{:.4f}".format).where(is_clean, "")
    columns |= {name: metrics[name].map("{:,}".format) for name in ("classes", "images")}
    return f"{title}\n\n{tabulate(columns, headers='keys', disable_numparse=True)}"
