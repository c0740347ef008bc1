"""The papers' claims, each as a difference between runs that share a seed, and so their test episodes or batches."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd
from scipy import stats

from tfmeta.data.shifts import SHIFTS
from tfmeta.reporting import arm, study
from tfmeta.reporting.records import Records, Row
from tfmeta.reporting.table import Table


class Claim(NamedTuple):
    text: str
    measure: str
    differences: pd.Series  # by seed
    low: float = 0  # the claim is that the difference lies between these
    high: float = math.inf


def claims(records: Records) -> Table:
    remark = (
        "Shifted accuracy is the mean over all levels of shear and scale but the neutral ones; decline is clean minus "
        "shifted accuracy."
    )
    return _table(_claims(records), remark)


def arm_claims(records: Records) -> Table:
    return _table(_arm_claims(records), "The stream's fiftieth example stands for its 41st to 50th.")


def _table(claims: Iterable[Claim], remark: str) -> Table:
    numbers = pd.DataFrame(map(judge, claims))
    shown = numbers.drop(columns="ci95").assign(
        difference=[
            f"{row.difference:+.3f}" * bool(row.seeds) + f" ± {row.ci95:.3f}" * (row.seeds > 1)
            for row in numbers.itertuples()
        ]
    )
    note = (
        "Differences in accuracy, paired by seed; ± is Student's 95% interval over seeds. A claim holds if the whole "
        "interval agrees with it, fails if none of it does, and is otherwise undecided."
    )
    return Table(shown, numbers, f"{note} {remark}")


def judge(claim: Claim) -> dict[str, object]:
    differences = claim.differences.dropna()
    mean, count = differences.mean(), len(differences)
    width = stats.t.ppf(0.975, count - 1) * differences.sem() if count > 1 else math.nan
    if claim.low < mean - width and mean + width < claim.high:
        verdict = "holds"
    elif mean + width < claim.low or claim.high < mean - width:
        verdict = "fails"
    else:
        verdict = "undecided"
    figures = {"difference": mean, "ci95": width, "seeds": count}
    return {"claim": claim.text, "measure": claim.measure, **figures, "verdict": verdict}


def _claims(records: Records) -> Iterator[Claim]:
    shifts = records.read(study.SHIFTED, study.SHIFTS_FILE)
    domains = records.read(study.CROSS_DOMAIN, "metrics.csv")
    neutral = shifts["shift"].map({name: shift.neutral for name, shift in SHIFTS.items()})
    warped = shifts[(shifts["shift"] != "none") & (shifts["level"] != neutral)]
    sheared = shifts.query("shift == 'shear' and abs(level) == 1")
    foreign = domains[domains["dataset"] != domains["trained_on"]]

    def decline(row: Row) -> pd.Series:
        return _mean(shifts.query("shift == 'none'"), row) - _mean(warped, row)

    yield Claim("ProtoNet extrapolates better than MAML", *_gain(warped, "shifted", study.PROTONET, study.MAML))
    yield Claim("Meta-regularization helps ANIL", *_gain(warped, "shifted", study.ANIL_MR, study.ANIL))
    little = _gain(warped, "shifted", study.PROTONET_MR, study.PROTONET)
    yield Claim("It changes ProtoNet by under 2 points", *little, low=-0.02, high=0.02)
    yield Claim("ANIL overtakes MAML at large shear", *_gain(sheared, "shear ±1", study.ANIL, study.MAML))
    for other in (study.ANIL, study.ANIL_L1, study.ANIL_MR):
        measure = f"decline: {other.label} minus {study.ANIL_DROPOUT.label}"
        yield Claim("Dropout best slows ANIL's decline", measure, decline(other) - decline(study.ANIL_DROPOUT))
    hurts = _gain(warped, "shifted", study.ANIL_MR, study.ANIL_MR_DROPOUT)
    yield Claim("Dropout hurts beside meta-regularization", *hurts)
    for row in (study.MAML, study.ANIL_MR):
        text = f"{row.label} falls to within 5 points of chance across domains"
        yield Claim(text, "on the other sets, minus 0.2", _mean(foreign, row) - 0.2, low=-0.05, high=0.05)
    for row, name in zip(study.SINGLE_DOMAINS, study.DOMAINS[:3], strict=True):
        measure = f"mean of the test sets: trained on all three minus on {name}"
        yield Claim("Mixing data sets helps", measure, _mean(domains, study.ALL_DOMAINS) - _mean(domains, row))


def _arm_claims(records: Records) -> Iterator[Claim]:
    scores = records.read([*arm.MNIST.values(), *arm.FEMNIST.values()], "metrics.csv")
    worst, average = (scores[scores["group"] == group] for group in ("worst", "all"))
    for data, rows in (("rotated MNIST", arm.MNIST), ("FEMNIST", arm.FEMNIST)):
        what = f"worst group of {data}"
        for method in arm.ABLATIONS:
            yield Claim("ARM beats ERM", *_gain(worst, what, rows[method], rows["erm"]))
        for baseline in ("upweighting", "drnn"):
            yield Claim("ARM beats reweighting", *_gain(worst, what, rows["arm_cml"], rows[baseline]))
        for scored, measure in ((worst, what), (average, f"average on {data}")):
            for method, ablation in arm.ABLATIONS.items():
                yield Claim("Training on groups matters", *_gain(scored, measure, rows[method], rows[ablation]))
    streamed = [arm.MNIST[method] for method in arm.ABLATIONS]
    streams = records.read(streamed, "streaming.csv")
    for row in streamed:
        first = _mean(streams.query("seen == 1"), row) - _mean(average, arm.MNIST["erm"])
        yield Claim("A stream starts within 10 points of ERM", f"{row.label} minus ERM's average", first, low=-0.1)
        last = _mean(streams.query("40 < seen <= 50"), row) - _mean(average, row)
        yield Claim("By example 50 it is within a point", f"{row.label} minus its batch score", last, low=-0.01)


def _mean(scores: pd.DataFrame, row: Row) -> pd.Series:
    return scores[scores["row"] == row.name].groupby("seed")["accuracy"].mean()


def _gain(scores: pd.DataFrame, what: str, first: Row, second: Row) -> tuple[str, pd.Series]:
    return f"{what}: {first.label} minus {second.label}", _mean(scores, first) - _mean(scores, second)
