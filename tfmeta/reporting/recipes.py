"""The recipes that go beyond the papers, and what each of their ingredients is worth."""

import json
from typing import NamedTuple

import pandas as pd

from tfmeta.reporting import study
from tfmeta.reporting.records import NoRecordsError, Records, Row, over_seeds
from tfmeta.reporting.table import Table, with_spread

TWENTY_WAY_FILE, UNZOOMED_FILE, RACE_FILE = "20way.csv", "unzoomed.csv", "time_to_accuracy.json"
CROSS_DOMAIN = Row("best_cross_domain", "All three")
OMNIGLOT, TRANSFER, QUICKEST, ARM = (
    Row(f"best_{name}", name, most_seeds=1) for name in ("omniglot", "omniglot_to_traffic", "speed", "rotated_mnist")
)
ROWS = (CROSS_DOMAIN, OMNIGLOT, TRANSFER, QUICKEST, ARM, study.PROTONET)

_CHANGES = {
    "": "The whole recipe",
    "align=false": "Without --align",
    "local_contrast=false": "--standardize in place of --local_contrast",
    "zoom=1": "Without --zoom",
    "photos=": "Without --photos",
    "augment=mirror": "Without jitter",
    "augment=jitter": "Without mirror",
    "take_turns=false": "Without --take_turns",
    "cosine=false": "Without --cosine",
    "keep_map=false": "Without --keep_map",
    "growth=1": "Without --growth",
    "optimizer=adam": "Adam in place of Muon",
}
ABLATED = (
    *(Row("recipe_ablation", label, override) for override, label in _CHANGES.items()),
    Row("recipe_ablation_long", "The whole recipe, at full length"),
    Row("recipe_ablation_long", "At full length, without jitter or mirror", "augment="),
    Row("recipe_ablation_transfer", "Omniglot to traffic"),
    Row("recipe_ablation_transfer", "Omniglot to traffic, with invert", "augment=jitter,mirror,invert"),
)


class _Test(NamedTuple):
    title: str
    row: Row
    published: float | None = None
    goal: float | None = None
    query: str = "shift == 'none' and group == 'all'"
    filename: str = "metrics.csv"


_SHIFTS = {"shear 1": ("shear", 1), "scale 0.5": ("scale", 0.5), "scale 2": ("scale", 2)}
_TESTS = (
    _Test("Trained on all three: mean of the test sets", CROSS_DOMAIN, 0.66, 0.78),
    *(
        _Test(f"The same runs on {name}", CROSS_DOMAIN, figure, query=f"dataset == '{name}'")
        for name, figure in zip(study.DOMAINS[:3], study.CROSS_DOMAIN[study.ALL_DOMAINS], strict=False)
    ),
    _Test("Omniglot, 5-way", OMNIGLOT, 0.988, 0.990),
    _Test("Omniglot, 20-way", OMNIGLOT, 0.960, 0.965, filename=TWENTY_WAY_FILE),
    *(
        _Test(f"Omniglot at {title}", OMNIGLOT, query=f"shift == '{shift}' and level == {level}")
        for title, (shift, level) in _SHIFTS.items()
    ),
    _Test("Trained on Omniglot, tested on traffic", TRANSFER, 0.51, 0.60),
    _Test("The same model with --zoom=1", TRANSFER, 0.51, filename=UNZOOMED_FILE),
    _Test("Omniglot, after the quickest training", QUICKEST, None, 0.96),
    _Test("Rotated MNIST, worst group", ARM, 0.880, 0.94, "group == 'worst'"),
    _Test("Rotated MNIST, average", ARM, 0.963, 0.975),
)


def beyond_the_papers(records: Records) -> Table:
    numbers = pd.DataFrame([line for test in _TESTS if (line := _measured(test, records))])
    if numbers.empty:
        raise NoRecordsError(f"{records.root} has no run of a recipe")
    figures = {name: numbers[name].map("{:.3f}".format, na_action="ignore") for name in ("published", "goal")}
    shown = numbers[["test"]].assign(accuracy=with_spread(numbers), **figures)
    shown = shown.join(numbers[["flagfile", "seeds", "steps", "minutes", "cores"]])
    few_shot = records.read([CROSS_DOMAIN], "metrics.csv") if records.runs(CROSS_DOMAIN) else None
    note = (
        f"{'' if few_shot is None else study.protocol(few_shot)} Few-shot rows are 28x28 grey, without pretraining or "
        "transduction. Rotated MNIST is tested as in arm_rotated_mnist. ± is the standard deviation over seeds; one "
        f"run's 95% interval is at most ± {numbers['ci95_episodes'].max():.3f}. Under a shift the goal is half of "
        "plain ProtoNet's error in shift_curves. The published figures for Omniglot and rotated MNIST are "
        "second-hand. Minutes are the budget spent, perhaps beside other runs."
    )
    return Table(shown, numbers, note.strip() + _race(records) + records.missing(ROWS))


def _measured(test: _Test, records: Records) -> dict[str, object] | None:
    if not (runs := records.runs(test.row)) or (scores := _scores(records, test.row, test.filename, test.query)).empty:
        return None
    goal = test.goal
    if "level" in test.query and records.runs(study.PROTONET):
        goal = (1 + _scores(records, study.PROTONET, study.SHIFTS_FILE, test.query)["accuracy"].mean()) / 2
    costs = pd.DataFrame([json.loads(run.training.read_text()) for run in runs.values()])
    settings = next(iter(runs.values())).read_config().settings
    is_comparable = "glyphs" not in settings.train  # as in a quick run
    return {
        "test": test.title,
        **over_seeds(scores, ["row"]).rename(columns={"row": "flagfile"}).iloc[0],
        "published": test.published if is_comparable else None,
        "goal": goal if is_comparable else None,
        "steps": settings.steps,
        "minutes": round(costs["seconds"].mean() / 60, 1),
        "cores": costs["threads"].max(),
    }


def _scores(records: Records, row: Row, filename: str, query: str) -> pd.DataFrame:
    """For each seed, the mean over the data sets."""
    scores = records.read([row], filename).query(query)
    return scores.groupby(["row", "seed"], as_index=False)[["accuracy", "ci95"]].mean()


def _race(records: Records) -> str:
    if not (path := records.root / RACE_FILE).exists():
        return ""
    race = json.loads(path.read_text())
    return (
        f" Training time to 0.96, side by side on {race['cores']} idle cores: {race['tfmeta']:.1f} s with best_speed, "
        f"compiling included, against {race['pytorch']:.1f} s for the plain recipe in PyTorch (the goal is a fifth), "
        f"which first passes 0.96 after {race['pytorch_first_passes']:.1f} s."
    )


def ablation(records: Records) -> Table:
    scores = records.read(ABLATED, "metrics.csv")
    numbers = scores.pivot_table("accuracy", ["row", "method"], "dataset", sort=False)
    numbers["mean"] = numbers.mean(axis=1)
    shown = numbers.map("{:.3f}".format, na_action="ignore")
    means = numbers["mean"].droplevel("method")
    unchanged = means.index.map({row.name: row.flagfile for row in ABLATED if row.override}).map(means)
    numbers["change"] = (means - unchanged).to_numpy()
    shown["change"] = numbers["change"].map("{:+.3f}".format, na_action="ignore")
    steps = next(run for row in ABLATED for run in records.runs(row).values()).read_config().settings.steps
    note = (
        f"best_cross_domain, and in the last rows best_omniglot_to_traffic, cut to {steps} steps unless at full "
        "length; seed 0. The mean is over a row's sets, and its change is from the whole recipe at that length. "
        f"{study.protocol(scores)} One figure's 95% interval over episodes is at most ± {scores['ci95'].max():.3f}."
    )
    shown = shown.reset_index().drop(columns="row").rename(columns={"method": "recipe"})
    return Table(shown, numbers.reset_index(), note + records.missing(ABLATED))
