"""The configurations of the few-shot study, and the figures published for them."""

import pandas as pd

from tfmeta.reporting.records import Row

SHIFTS_FILE = "shifts.csv"
NORM_FILES = {norm: f"norm_{norm}.csv" for norm in ("running", "support", "transductive")}

KNN = Row("knn", "KNN")
MAML = Row("maml_omniglot", "MAML")
PROTOMAML = Row("protomaml_omniglot", "ProtoMAML")
_REGULARIZERS = {"": "", "_dropout": " + dropout", "_l1": " + L1", "_mr": " + MR", "_mr_dropout": " + MR + dropout"}
ANILS = tuple(Row(f"anil{suffix}_omniglot", f"ANIL{label}") for suffix, label in _REGULARIZERS.items())
PROTONETS = tuple(Row(f"protonet{suffix}_omniglot", f"ProtoNet{label}") for suffix, label in _REGULARIZERS.items())
ANIL, ANIL_DROPOUT, ANIL_L1, ANIL_MR, ANIL_MR_DROPOUT = ANILS
PROTONET, _, _, PROTONET_MR, PROTONET_MR_DROPOUT = PROTONETS

VANILLA = (KNN, PROTONET, MAML, ANIL)
REGULARIZED = (*ANILS, *PROTONETS, MAML)
SHIFTED = (KNN, *REGULARIZED)
NORMS = "MAML normalizes with the support's moments; ANIL and ProtoNet with the training data's."

# The paper's Table 1.
PRE_UPDATE = {ANIL_MR_DROPOUT: 0.194, ANIL_DROPOUT: 0.199, ANIL_MR: 0.198, ANIL: 0.208, MAML: 0.202}


def _trained_on(row: Row, sets: str) -> Row:
    return row._replace(flagfile=row.flagfile.removesuffix("omniglot") + sets)


# Table 2's ProtoNets have --keep_map and --standardize. GAPS shows what each is worth.
_PLAIN, _REGULARIZED = (row._replace(flagfile=f"domains_{row.flagfile}") for row in (PROTONET, PROTONET_MR_DROPOUT))
_SETS = ("omniglot", "traffic", "imagenet")
SINGLE_DOMAINS = tuple(_trained_on(_REGULARIZED, sets) for sets in _SETS)
ALL_DOMAINS = _trained_on(_REGULARIZED, "omniglot_traffic_imagenet")

# The paper's Table 2: accuracy on each of DOMAINS, and their mean.
DOMAINS = ("omniglot", "traffic", "mini_imagenet_dogs", "mean")
CROSS_DOMAIN = {
    KNN: (),
    MAML: (0.80, 0.21, 0.21, 0.41),
    ANIL_MR: (0.92, 0.23, 0.21, 0.45),
    _trained_on(ANIL_MR, "traffic"): (0.22, 0.52, 0.31, 0.35),
    _trained_on(ANIL_MR, "imagenet"): (0.21, 0.35, 0.26, 0.27),
    _PLAIN: (0.96, 0.51, 0.29, 0.59),
    _trained_on(_PLAIN, "traffic"): (0.65, 0.81, 0.27, 0.58),
    _trained_on(_PLAIN, "imagenet"): (0.71, 0.56, 0.40, 0.56),
    SINGLE_DOMAINS[0]: (0.96, 0.50, 0.29, 0.58),
    SINGLE_DOMAINS[1]: (0.61, 0.83, 0.28, 0.57),
    SINGLE_DOMAINS[2]: (0.72, 0.59, 0.42, 0.58),
    _trained_on(_REGULARIZED, "traffic_imagenet"): (0.74, 0.79, 0.39, 0.64),
    _trained_on(_REGULARIZED, "omniglot_imagenet"): (0.93, 0.57, 0.36, 0.62),
    _trained_on(_REGULARIZED, "omniglot_traffic"): (0.92, 0.70, 0.32, 0.65),
    ALL_DOMAINS: (0.92, 0.70, 0.37, 0.66),
    PROTOMAML: (),
}
GAPS = {
    row: CROSS_DOMAIN[_trained_on(_PLAIN, sets)]
    for sets in _SETS
    for row in (
        _trained_on(PROTONET, sets),
        _trained_on(PROTONET, sets)._replace(label="ProtoNet --keep_map", override="keep_map=true"),
        _trained_on(_PLAIN, sets)._replace(label="ProtoNet --keep_map --standardize"),
    )
}

# The paper's beta is 5e-5. Against the sum of ANIL's 100 tasks, as its algorithm has it, that is 5e-7 here.
SWEEPS = {"beta": ("5e-7", "5e-6", "5e-5", "5e-4"), "l1": ("1e-5", "1e-4", "1e-3"), "dropout": ("0.05", "0.1", "0.3")}
SWEEP_BASES = (Row("sweep_protonet", "ProtoNet"), Row("sweep_anil", "ANIL"))
SWEPT = tuple(
    base._replace(override=override)
    for base in SWEEP_BASES
    for override in ("", *(f"{name}={value}" for name, values in SWEEPS.items() for value in values))
)

# Published accuracy on Omniglot: Snell et al. (2017) for ProtoNet, Finn et al. (2017) for MAML.
BENCHMARK = {
    Row("benchmark_protonet_5way_1shot", "ProtoNet"): 0.988,
    Row("benchmark_protonet_5way_5shot", "ProtoNet"): 0.997,
    Row("benchmark_protonet_20way_1shot", "ProtoNet"): 0.960,
    Row("benchmark_protonet_20way_5shot", "ProtoNet"): 0.989,
    Row("benchmark_anil_5way_1shot", "ANIL"): None,
    Row("benchmark_anil_5way_5shot", "ANIL"): None,
    Row("benchmark_anil_20way_1shot", "ANIL"): None,
    Row("benchmark_anil_20way_5shot", "ANIL"): None,
    Row("benchmark_maml_5way_1shot", "MAML"): 0.987,
    Row("benchmark_maml_5way_5shot", "MAML"): 0.999,
}

# Runs with default settings, and the paper's figures on their test sets.
DEFAULTS = {
    Row("default_glyphs", "ProtoNet"): {},
    Row("default_protonet_omniglot", "ProtoNet"): {"omniglot": 0.96},
    Row("default_protonet_omniglot_traffic", "ProtoNet"): {"omniglot": 0.92, "traffic": 0.70},
    Row("default_anil_mr", "ANIL + MR"): {"omniglot": 0.92},
    MAML: {"omniglot": 0.80},
}


def protocol(scores: pd.DataFrame) -> str:
    """How these rows of metrics were measured, in one sentence."""
    first = scores.iloc[0]
    sets = scores.drop_duplicates("dataset").itertuples()
    return (
        f"{first['way']}-way {first['shot']}-shot, {first['episodes']:,} episodes a run, "
        f"on the {'test' if first['split'] == 'test' else 'validation'} classes of "
        f"{', '.join(f'{s.dataset} ({s.classes:,} classes, {s.images:,} images)' for s in sets)}."
    )


def seed_count(scores: pd.DataFrame) -> str:
    counts = scores.groupby("row")["seed"].nunique()
    if counts.nunique() > 1:
        return f"{counts.min()} to {counts.max()} seeds"
    return "1 seed" if counts.max() == 1 else f"{counts.max()} seeds"
