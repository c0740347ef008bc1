"""The experiments on adaptive risk minimization: their rows, published figures, tables and plots."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes

from tfmeta.reporting.plot import Plot, curve, legend, panels
from tfmeta.reporting.records import Records, Row, over_seeds
from tfmeta.reporting.table import Table
from tfmeta.settings import Settings

_METHODS = {
    "erm": "ERM",
    "upweighting": "Upweighting",
    "drnn": "DRNN",
    "bn_adaptation": "BN adaptation",
    "context_ablation": "Context ablation",
    "loss_ablation": "Learned-loss ablation",
    "arm_cml": "ARM-CML",
    "arm_bn": "ARM-BN",
    "arm_ll": "ARM-LL",
}
_OTHERS = {"ttt": "TTT", "qfedavg": "q-FedAvg"}


def _rows(data: str, methods: Iterable[str]) -> dict[str, Row]:
    return {name: Row(f"{name}_{data}", (_METHODS | _OTHERS)[name]) for name in methods}


MNIST, FEMNIST = _rows("rotated_mnist", [*_METHODS, "ttt"]), _rows("femnist", _METHODS | _OTHERS)
_ON_CORRUPTIONS = ("erm", "drnn", "bn_adaptation", "arm_cml", "arm_bn", "arm_ll")
CIFAR, TINY = _rows("cifar10_c", _ON_CORRUPTIONS), _rows("tiny_imagenet_c", _ON_CORRUPTIONS)
ABLATIONS = {"arm_cml": "context_ablation", "arm_bn": "bn_adaptation", "arm_ll": "loss_ablation"}
FULL_WIDTH = Row("default_arm_cml", "ARM-CML")
LEARNED = Row("arm_cml_learned_groups", "ARM-CML, learned groups")
UNKNOWN_GROUPS = (
    MNIST["erm"],
    LEARNED,
    MNIST["ttt"],
    Row("arm_cml_learned_groups_plain", "ARM-CML, learned groups, trained as ERM and TTT", most_seeds=1),
    Row("erm_recipe_rotated_mnist", "ERM, trained as ARM-CML", most_seeds=1),
)
PLOTTED = (MNIST["erm"], MNIST["arm_cml"], MNIST["arm_bn"], MNIST["arm_ll"])

# Worst-group and average accuracy.
_PUBLISHED = {
    ("rotated_mnist", MNIST["erm"].name): (0.743, 0.936),
    ("rotated_mnist", MNIST["ttt"].name): (0.811, 0.954),
    ("rotated_mnist", LEARNED.name): (0.817, 0.952),
    ("rotated_mnist", MNIST["arm_cml"].name): (0.880, 0.963),
    ("rotated_mnist", FULL_WIDTH.name): (0.880, 0.963),
    ("femnist", FEMNIST["erm"].name): (0.624, 0.791),
    ("femnist", FEMNIST["arm_cml"].name): (0.709, 0.864),
    ("tiny_imagenet_c", TINY["erm"].name): (0.203, 0.419),
    ("tiny_imagenet_c", TINY["arm_cml"].name): (0.291, 0.433),
}
_SOURCES = {
    "rotated_mnist": "for 128 filters and 200 epochs. ARM-CML's on the true groups are second-hand.",
    "femnist": "second-hand, for 128 filters, 200 epochs and another sample of writers.",
    "tiny_imagenet_c": "second-hand, for ResNet-50, 50 epochs and the whole of Tiny ImageNet.",
}
_SUMMARIES = {"worst": "worst group", "all": "average"}
_BANDS = "Bands: standard error over seeds, or for one seed 95% over images."


def table(rows: Sequence[Row], records: Records) -> Table:
    scores = records.read(rows, "metrics.csv")
    numbers = _over_seeds(scores[scores["group"].isin(_SUMMARIES)], ["row", "method", "dataset", "group"])
    published = [_PUBLISHED.get((line.dataset, line.row), (None, None)) for line in numbers.itertuples()]
    numbers["published"] = pd.Series(
        [pair[group == "all"] for pair, group in zip(published, numbers["group"], strict=True)], dtype=float
    )
    lines = []
    for row in rows:
        if runs := records.runs(row):
            config, own = next(iter(runs.values())).read_config(), numbers[numbers["row"] == row.name]
            cells = {title: _cell(own[own["group"] == group].iloc[0]) for group, title in _SUMMARIES.items()}
            lines.append({"method": row.label, **cells, **_budget(config.settings), "seeds": len(runs)})
    name = scores["dataset"].iloc[0]
    counts = config.data[name]["training_groups"]
    note = f"{_protocol(scores)} Training has {sum(counts.values()):,} images in {len(counts)} groups."
    note += " ± is the standard error over seeds." * bool(numbers["seeds"].max() > 1)
    if "origin" in scores:
        note += f" The corrupted test images are {scores['origin'].iloc[0]}."
    if config.settings.pretrained:
        note += " The network's pretraining on ImageNet saw these classes."
    if numbers["published"].notna().any():
        note += f" In brackets are the published figures, {_SOURCES[name]}"
    return Table(pd.DataFrame(lines), numbers, note + records.missing(rows))


def _budget(settings: Settings) -> dict[str, object]:
    filters = f", {settings.filters} filters" * settings.backbone.startswith("convnet")
    batches = f"{settings.tasks} x {settings.batch_size}"
    recipe = ", ".join([settings.optimizer, *settings.augment])
    return {"network": settings.backbone + filters, "recipe": recipe, "steps": settings.steps, "images a step": batches}


def groups(records: Records) -> Plot:
    scores = records.read(PLOTTED, "metrics.csv")
    plot, ((panel,),) = panels(1, 1, f"{_protocol(scores)}\n{_BANDS}", (7.2, 3.2))
    each = _over_seeds(scores[~scores["group"].isin(_SUMMARIES)], ["row", "group"])
    names = sorted(set(each["group"]))
    _draw(panel, each.assign(x=each["group"].map(names.index)), marks=True)
    config = next(run for row in PLOTTED for run in records.runs(row).values()).read_config()
    counts: Mapping[str, int] = config.data[scores["dataset"].iloc[0]]["training_groups"]
    labels = [f"{f'{int(name)}°' if name.isdigit() else name}\n{counts.get(name, 0):,}" for name in names]
    panel.set_xticks(range(len(names)), labels)
    panel.set(xlabel="Group, and its number of training images", ylabel="Test accuracy")
    return plot


def streaming(records: Records) -> Plot:
    streams, scores = records.read(PLOTTED, "streaming.csv"), records.read(PLOTTED, "metrics.csv")
    note = f"Mean over the groups of {streams['dataset'].iloc[0]}. Dashed: the same model on whole batches.\n{_BANDS}"
    plot, ((panel,),) = panels(1, 1, note, (5.6, 3.2))
    seen = _over_seeds(streams, ["row", "seen"])
    in_batches = scores[scores["group"] == "all"].groupby("row")["accuracy"].mean()
    for style, row in enumerate(PLOTTED):
        if row.name in in_batches:
            level = pd.Series([in_batches[row.name]] * 2)
            label = "" if (seen["row"] == row.name).any() else row.label
            curve(panel, pd.Series([1, seen["seen"].max()]), level, None, label, style, marks=False)
            panel.lines[-1].set(linestyle="--", linewidth=0.9)
    _draw(panel, seen.assign(x=seen["seen"]), marks=False)
    panel.set(xlabel="Examples seen", ylabel="Accuracy on the latest example")
    return plot


def _draw(panel: Axes, summary: pd.DataFrame, marks: bool) -> None:
    for style, row in enumerate(PLOTTED):
        if len(own := summary[summary["row"] == row.name]):
            curve(panel, own["x"], own["accuracy"], own["se_seeds"].fillna(own["ci95_images"]), row.label, style, marks)
    legend(panel)


def _over_seeds(scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    summary = over_seeds(scores, keys).rename(columns={"sd_seeds": "se_seeds", "ci95_episodes": "ci95_images"})
    return summary.assign(se_seeds=summary["se_seeds"] / summary["seeds"] ** 0.5)


def _cell(score: pd.Series) -> str:
    extras = (("se_seeds", " ± {:.3f}"), ("published", " ({:.3f})"))
    return f"{score['accuracy']:.3f}" + "".join(
        form.format(score[name]) for name, form in extras if pd.notna(score[name])
    )


def _protocol(scores: pd.DataFrame) -> str:
    first, count = scores.iloc[0], scores["group"].nunique() - len(_SUMMARIES)
    return (
        f"{first['images']:,} {first['split']} images of {first['dataset']} in {count} groups, "
        f"in batches of {first['batch_size']}."
    )
