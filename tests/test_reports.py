"""Experiments, their flagfiles, and the tables and plots made from records."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
from conftest import ROOT, call
from scipy import stats

from tfmeta import cli
from tfmeta.experiments import runner
from tfmeta.experiments.catalog import EXPERIMENTS, records_in
from tfmeta.methods import settings_for
from tfmeta.reporting.claims import Claim, judge
from tfmeta.reporting.records import over_seeds
from tfmeta.reporting.table import Table

JOBS = runner.jobs_of(EXPERIMENTS.values())


@pytest.fixture(scope="module")
def quick(tmp_path_factory, glyphs):
    home = tmp_path_factory.mktemp("quick")
    call("reproduce", "all", "--quick", "--workers=2", cwd=home)
    return home / "runs/quick"


def test_every_flagfile_is_valid_and_no_two_runs_are_the_same():
    for path in (ROOT / "flags").iterdir():
        given = cli.read_settings(["--model=erm", f"--flagfile={path}"])
        assert vars(settings_for(**given)).items() >= given.items()
    assert len({settings_for(**job.given) for job in JOBS}) == len(JOBS)


def test_committed_records_are_runs_of_todays_flagfiles():
    records, jobs = records_in(ROOT), {(job.row.name, f"seed{job.seed}"): job for job in JOBS}
    for path in records.root.glob("*/*"):
        job = jobs[path.parts[-2:]]
        recorded, wanted = records.folder(job.row, job.seed).read_config().settings, settings_for(**job.given)
        counted = {"classes": recorded.classes, "groups": recorded.groups}
        assert vars(recorded) == vars(wanted) | {"test": wanted.test or wanted.train} | counted, path


def test_committed_tables_are_a_function_of_the_committed_records(tmp_path):
    shutil.copytree(ROOT / "results/records", tmp_path / "results/records")
    arguments = [sys.executable, "-X", "importtime", "-m", "tfmeta.report", f"--out={tmp_path}"]
    imports = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    assert "tensorflow" not in imports
    rebuilt, committed = ({p.name: p.read_bytes() for p in root.glob("results/*.*")} for root in (tmp_path, ROOT))
    assert rebuilt == committed


def test_without_a_name_reproduce_lists_the_experiments(tmp_path):
    out, _ = call("reproduce", cwd=tmp_path)
    assert [line.split()[0] for line in out.splitlines()[2:]] == [*EXPERIMENTS, "all"]


def test_quick_mode_makes_every_output_from_shared_runs_on_glyphs(quick):
    assert {path.stem for path in [*quick.glob("results/*.md"), *quick.glob("plots/*.png")]} == set(EXPERIMENTS)
    assert len(list(quick.glob("runs/*"))) < len(list(quick.glob("results/records/*")))
    for table in map(pd.read_csv, quick.glob("results/*.csv")):
        assert set(table.get("dataset", [])) <= {"glyphs", "mean"}
        assert set(table.get("trained_on", [])) <= {"glyphs", "nothing"}
        assert table.filter(["paper", "published"]).isna().all(axis=None)


def test_recorded_runs_are_skipped_and_a_missing_record_is_restored(quick):
    before = (quick / "results/pre_update_accuracy.md").read_text()
    shutil.rmtree(quick / "results/records/anil_dropout_omniglot")
    _, err = call("reproduce", "pre_update_accuracy", "--quick", cwd=quick.parent.parent)
    assert (err.count("already recorded"), err.count("done")) == (1, 1)
    assert "Training" not in err
    assert (quick / "results/pre_update_accuracy.md").read_text() == before


def test_report_compares_any_run_folders(quick, tmp_path):
    for name, row in (("_a$1", "anil_omniglot"), ("=b%", "anil_dropout_omniglot"), ("c", "knn")):
        shutil.copytree(quick / "results/records" / row / "seed0", tmp_path / name)
    out, _ = call("report", "_a$1", "=b%", "c", cwd=tmp_path)
    accuracy = pd.read_csv(tmp_path / "=b%/metrics.csv")["accuracy"][0]
    assert f"{accuracy:.4f}" in next(line for line in out.splitlines() if line.startswith("=b%"))
    assert "dropout" in out
    assert "filters" not in out
    assert (tmp_path / "plots/comparison.png").exists()


def test_names_stay_text_in_every_format(tmp_path):
    frame = pd.DataFrame({"name": ["=1+1", "[a_b] & 5% $x$ | <b>"], "value": [-1.0, 2.0]})
    markdown, latex, csv = (path.read_text() for path in Table(frame, frame, "100%").save(tmp_path, "t"))
    assert r"\[a_b\] \& 5% \$x\$ \| \<b\>" in markdown
    assert r"{}[a\_b] \& 5\% \$x\$" in latex
    assert r"100\%" in latex
    assert csv.splitlines()[1] == "'=1+1,-1"


def test_spread_over_seeds_is_apart_from_the_interval_over_episodes():
    scores = pd.DataFrame({"row": "a", "seed": [0, 1, 2], "accuracy": [0.5, 0.6, 0.7], "ci95": 0.01})
    (summary,) = over_seeds(scores, ["row"]).itertuples()
    assert (summary.accuracy, summary.sd_seeds, summary.ci95_episodes) == pytest.approx((0.6, 0.1, 0.01))


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [([0.10, 0.11, 0.13], "holds"), ([-0.10, -0.11, -0.13], "fails"), ([0.10, 0.01, 0.13], "undecided")],
)
def test_a_claim_is_judged_by_its_paired_interval(differences, verdict):
    judged = judge(Claim("", "", pd.Series(differences)))
    interval = stats.ttest_1samp(differences, 0).confidence_interval()
    assert (judged["difference"] - judged["ci95"], judged["difference"] + judged["ci95"]) == pytest.approx(interval)
    assert judged["verdict"] == verdict


def test_one_seed_decides_no_claim():
    assert judge(Claim("", "", pd.Series([0.5])))["verdict"] == "undecided"
