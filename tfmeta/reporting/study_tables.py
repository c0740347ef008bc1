"""The few-shot study's tables."""

import json
from collections.abc import Mapping

import pandas as pd

from tfmeta.methods import METHODS
from tfmeta.reporting import study
from tfmeta.reporting.records import Records, Row, over_seeds
from tfmeta.reporting.table import Table, with_spread

_KEYS = ["row", "method", "trained_on"]
_LEGEND = "MR is meta-regularization. Cells are the mean ± the standard deviation over seeds."


def shift_curves(records: Records) -> Table:
    scores = records.read(study.SHIFTED, study.SHIFTS_FILE).query("shift != 'none'")
    numbers = over_seeds(scores, [*_KEYS, "dataset", "shift", "level"])
    cells = numbers.assign(cell=with_spread(numbers), level=numbers["level"].map("{:g}".format))
    shown = _wide(cells, ["shift", "level"], "method")
    note = f"{study.protocol(scores)} {_LEGEND} {study.seed_count(scores)}. Shear is in radians. {study.NORMS}"
    return Table(shown, numbers, f"{note} {_episode_error(numbers)}{records.missing(study.SHIFTED)}")


def pre_update_accuracy(records: Records) -> Table:
    last = records.read(study.PRE_UPDATE, "history.csv").groupby(["row", "seed"], sort=False).tail(1)
    stages = last.melt([*_KEYS, "seed"], list(last.filter(like="val/inner_step_")), "inner_step", "accuracy")
    stages["inner_step"] = stages["inner_step"].str.rpartition("_")[2].astype(int)
    numbers = over_seeds(stages.assign(ci95=0), [*_KEYS, "inner_step"]).drop(columns="ci95_episodes")
    paper = {row.name: value for row, value in study.PRE_UPDATE.items()}
    numbers["paper"] = numbers["row"].map(paper).where(numbers.eval("inner_step == 0 and trained_on == 'omniglot'"))
    step = numbers["inner_step"].map(lambda count: f"after step {count}" if count else "before adapting")
    cells = numbers.assign(cell=with_spread(numbers) + _in_brackets(numbers["paper"], 3), step=step)
    note = (
        f"Validation accuracy at the end of training; the paper's Table 1 in brackets. {_LEGEND} Before adapting, "
        "a model must score one in five, since each episode assigns its labels at random."
    )
    shown = _wide(cells, ["method", "trained_on", "seeds"], "step")
    return Table(shown, numbers, note + records.missing(study.PRE_UPDATE))


def cross_domain(records: Records) -> Table:
    scores = records.read(study.CROSS_DOMAIN, "metrics.csv")
    network = f"The ProtoNets have --keep_map and --standardize. {_LEGEND}"
    return _across_domains(scores, network + records.missing(study.CROSS_DOMAIN))


def cross_domain_gaps(records: Records) -> Table:
    return _across_domains(records.read(study.GAPS, "metrics.csv").query("seed == 0"), records.missing(study.GAPS))


def _across_domains(scores: pd.DataFrame, remarks: str) -> Table:
    means = scores.groupby([*_KEYS, "norm", "seed"], sort=False)["accuracy"].mean().reset_index()
    numbers = _beside_paper(over_seeds(pd.concat([scores, means.assign(dataset="mean")]), [*_KEYS, "norm", "dataset"]))
    cells = numbers.assign(cell=with_spread(numbers) + _in_brackets(numbers["paper"], 2))
    shown = _wide(cells, [*_KEYS, "norm", "seeds"], "dataset").drop(columns="row")
    note = f"{study.protocol(scores)} The paper's Table 2 is in brackets. {_episode_error(numbers)} {remarks.strip()}"
    return Table(shown, numbers, note.strip())


def cross_domain_norms(records: Records) -> Table:
    rows = [row for row in study.CROSS_DOMAIN if row != study.KNN]
    scores = pd.concat([records.read(rows, filename) for filename in study.NORM_FILES.values()])
    numbers = _beside_paper(over_seeds(scores, [*_KEYS, "dataset", "norm"]))
    by_norm = numbers.groupby([*_KEYS, "dataset"], sort=False)
    cells = by_norm.agg(cell=("accuracy", lambda a: " / ".join(a.map("{:.2f}".format))), paper=("paper", "first"))
    cells["cell"] += _in_brackets(cells["paper"], 2)
    note = (
        f"The runs of cross_domain, tested with --norm={' / '.join(study.NORM_FILES)}. The paper's figure is in "
        f"brackets. {study.protocol(scores)} {study.seed_count(scores)}. {_episode_error(numbers)}"
    )
    shown = _wide(cells.reset_index(), _KEYS, "dataset").drop(columns="row")
    return Table(shown, numbers, note + records.missing(rows))


def omniglot_benchmark(records: Records) -> Table:
    published = {row: {"omniglot": value} for row, value in study.BENCHMARK.items()}
    source = (
        "Published figures are second-hand copies of the tables of Snell et al. (2017) and of Finn et al. (2017), "
        "whose MAML has 64 filters and 60,000 steps. None was at hand for ANIL."
    )
    return _single_runs(records, published, source)


def defaults(records: Records) -> Table:
    source = "Published figures are from the study's Table 2; for two training sets, of its regularized ProtoNet."
    return _single_runs(records, study.DEFAULTS, source)


def _single_runs(records: Records, published: Mapping[Row, Mapping[str, float | None]], source: str) -> Table:
    """Seed 0 of each row, with its budget, beside the published figure for each test set."""
    scores = records.read(published, "metrics.csv").query("seed == 0")
    lines = []
    for row, figures in published.items():
        run = records.folder(row, 0)
        if run.finished:
            settings, cost = run.read_config().settings, json.loads(run.training.read_text())
            budget = {"steps": settings.steps, "tasks": settings.tasks, "minutes": round(cost["seconds"] / 60, 1)}
            budget["inner steps"] = settings.inner_steps * METHODS[settings.model].has_inner_loop
            for score in scores[scores["row"] == row.name].to_dict("records"):
                if score["dataset"] in settings.train:
                    lines.append(
                        score | budget | {"cores": cost["threads"], "published": figures.get(score["dataset"])}
                    )
    what = ["method", "trained_on", "dataset", "way", "shot", "norm"]
    size = ["classes", "episodes", "steps", "tasks", "inner steps", "minutes", "cores"]
    numbers = pd.DataFrame(lines)[["row", *what, "accuracy", "ci95", "published", *size]]
    shown = numbers.drop(columns=["row", "ci95"]).assign(
        accuracy=[f"{row.accuracy:.3f} ± {row.ci95:.3f}" for row in numbers.itertuples()],
        published=numbers["published"].map("{:.3f}".format, na_action="ignore"),
    )
    note = (
        "Seed 0, on test classes; ± is the 95% interval over episodes. Minutes are the budget spent, perhaps beside "
        f"other runs, and not a benchmark. {source}{records.missing(published)}"
    )
    return Table(shown.rename(columns={"trained_on": "trained on", "dataset": "tested on"}), numbers, note)


def _beside_paper(numbers: pd.DataFrame) -> pd.DataFrame:
    """Adds the paper's figure, for runs that were tested on the paper's data sets."""
    rows = (study.CROSS_DOMAIN | study.GAPS).items()
    paper = {(row.name, name): value for row, values in rows for name, value in zip(study.DOMAINS, values)}  # noqa: B905
    values = pd.Series([paper.get(key) for key in zip(numbers["row"], numbers["dataset"], strict=True)], dtype=float)
    comparable = numbers["dataset"].isin(study.DOMAINS).groupby(numbers["row"]).transform("all")
    return numbers.assign(paper=values.where(comparable | (numbers["dataset"] != "mean")))


def _wide(cells: pd.DataFrame, index: list[str], across: str) -> pd.DataFrame:
    wide = cells.pivot_table("cell", index, across, aggfunc="first", sort=False).reset_index()
    in_order = cells[index].drop_duplicates().merge(wide)
    return in_order.rename(columns={"trained_on": "trained on"})


def _in_brackets(values: pd.Series, digits: int) -> pd.Series:
    return values.map(lambda value: "" if pd.isna(value) else f" ({value:.{digits}f})")


def _episode_error(numbers: pd.DataFrame) -> str:
    return f"One run's 95% interval over episodes is at most ± {numbers['ci95_episodes'].max():.3f}."
