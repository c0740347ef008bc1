"""Each experiment: the runs that it needs, and the table or plot that it makes of their records."""

import functools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfmeta.data.image_set import ImageSet
from tfmeta.errors import MissingExtraError, unknown_name
from tfmeta.reporting import arm, arm_example, arm_pictures, claims, recipes, study, study_plots, study_tables
from tfmeta.reporting.plot import Plot
from tfmeta.reporting.records import NoRecordsError, Records, Row
from tfmeta.reporting.table import Table

_log = logging.getLogger(__name__)


class Retest(NamedTuple):
    """A further test of a run's model, kept in its record."""

    settings: Mapping[str, Any]  # as given to `evaluate`
    table: str = "metrics"
    only: Row | None = None  # of the experiment's rows


Retests = Mapping[str, Retest]  # by the name of the record's file
Load = Callable[[Sequence[str]], Mapping[str, ImageSet]]


class Experiment(NamedTuple):
    summary: str
    make: Callable[..., Table | Plot]  # from the records if it has `rows`, and the data sets that it `shows`
    rows: Collection[Row] = ()
    seeds: int = 3
    retests: Retests = {}
    shows: tuple[str, ...] = ()


def _arm_table(summary: str, rows: Sequence[Row], seeds: int = 3) -> Experiment:
    return Experiment(summary, functools.partial(arm.table, rows), rows, seeds)


_SHIFTS = {
    study.SHIFTS_FILE: Retest({"test": ("omniglot",), "shift": ("shear", "scale"), "episodes": 500, "test_query": 2})
}
_NORMS = {filename: Retest({"norm": norm, "episodes": 300}) for norm, filename in study.NORM_FILES.items()}
_MISTAKES = {filename: Retest({"batch_size": size}, "mistakes") for size, filename in arm_example.FILES.items()}
_RECIPES = {
    recipes.TWENTY_WAY_FILE: Retest({"test_way": 20, "shift": ()}, only=recipes.OMNIGLOT),
    recipes.UNZOOMED_FILE: Retest({"zoom": 1.0}, only=recipes.TRANSFER),
}

EXPERIMENTS = {
    "dataset_examples": Experiment("Figure 1: the data", study_plots.dataset_examples, shows=study.DOMAINS[:3]),
    "shift_examples": Experiment("Figure 2: shear and scale", study_plots.shift_examples, shows=("omniglot",)),
    "defaults": Experiment("What default settings reach", study_tables.defaults, study.DEFAULTS, 1),
    "regularizer_sweeps": Experiment("Figure 5, and L1 and dropout", study_plots.regularizer_sweeps, study.SWEPT, 1),
    "shift_vanilla": Experiment("Figure 3: shifts", study_plots.shift_vanilla, study.VANILLA, retests=_SHIFTS),
    "shift_regularized": Experiment(
        "Figure 4: shifts with regularizers", study_plots.shift_regularized, study.REGULARIZED, retests=_SHIFTS
    ),
    "shift_curves": Experiment("The numbers behind both", study_tables.shift_curves, study.SHIFTED, retests=_SHIFTS),
    "pre_update_accuracy": Experiment("Table 1: before adapting", study_tables.pre_update_accuracy, study.PRE_UPDATE),
    "cross_domain": Experiment("Table 2: across data sets", study_tables.cross_domain, study.CROSS_DOMAIN),
    "cross_domain_norms": Experiment(
        "Table 2 under each --norm", study_tables.cross_domain_norms, [*study.CROSS_DOMAIN][1:], 1, _NORMS
    ),
    "cross_domain_gaps": Experiment("What narrows the gaps in Table 2", study_tables.cross_domain_gaps, study.GAPS, 1),
    "training_curves": Experiment("Figures 6 and 7", study_plots.training_curves, study.REGULARIZED),
    "omniglot_benchmark": Experiment("Beside published results", study_tables.omniglot_benchmark, study.BENCHMARK, 1),
    "claims": Experiment("The paper's claims, tested", claims.claims, [*study.SHIFTED, *study.CROSS_DOMAIN]),
    "arm_defaults": _arm_table("What ARM-CML's default settings reach", [arm.FULL_WIDTH], 1),
    "arm_rotated_mnist": _arm_table("ARM on rotated MNIST", [*arm.MNIST.values()]),
    "arm_femnist": _arm_table("ARM on FEMNIST", [*arm.FEMNIST.values()]),
    "arm_groups": Experiment("Accuracy by rotation", arm.groups, arm.PLOTTED),
    "arm_streaming": Experiment("Accuracy against examples seen", arm.streaming, arm.PLOTTED),
    "femnist_example": Experiment(
        "A mistake that adapting mends", arm_example.draw, arm_example.ROWS, 1, _MISTAKES, ("femnist",)
    ),
    "arm_claims": Experiment(
        "The appendix's claims, tested", claims.arm_claims, [*arm.MNIST.values(), *arm.FEMNIST.values()]
    ),
    "arm_learned_groups": _arm_table("Table 2: unknown groups", arm.UNKNOWN_GROUPS),
    "vae_samples": Experiment("Figure 5: what the groups mean", arm_pictures.vae_samples, [arm.LEARNED], 1),
    "corruptions": Experiment("One image under every corruption", arm_pictures.corruptions),
    "arm_cifar10_c": _arm_table("ARM on CIFAR-10-C", [*arm.CIFAR.values()], 1),
    "arm_tiny_imagenet_c": _arm_table("ARM on Tiny ImageNet-C", [*arm.TINY.values()], 1),
    "beyond_the_papers": Experiment("Better recipes", recipes.beyond_the_papers, recipes.ROWS, retests=_RECIPES),
    "recipe_ablation": Experiment("What each ingredient is worth", recipes.ablation, recipes.ABLATED, 1),
}


def select(names: Collection[str]) -> dict[str, Experiment]:
    for name in names:
        if name not in ("all", *EXPERIMENTS):
            raise unknown_name("experiment", name, ["all", *EXPERIMENTS])
    return EXPERIMENTS if "all" in names else {name: EXPERIMENTS[name] for name in names}


def records_in(out: Path) -> Records:
    return Records(out / "results" / "records")


def save(output: Table | Plot, name: str, out: Path) -> list[Path]:
    return output.save(out / ("results" if isinstance(output, Table) else "plots"), name)


def rebuild(experiments: Mapping[str, Experiment], out: Path, load: Load | None = None) -> list[Path]:
    """Makes every output that has records. Without a way to load data, those that show images are left out."""
    written = []
    for name, experiment in experiments.items():
        inputs: list[Any] = [records_in(out)] if experiment.rows else []
        if experiment.shows:
            if load is None:
                continue
            inputs.append(load(experiment.shows))
        try:
            written += save(experiment.make(*inputs), name, out)
        except NoRecordsError as error:
            _log.warning("Skipping %s: %s. `python -m tfmeta.reproduce %s` runs them.", name, error, name)
        except MissingExtraError as error:
            _log.warning("Skipping %s. %s", name, error)
    return written
