"""The manual's commands and code work as written, here with a smaller budget."""

import re
import shlex
import subprocess
import sys

import pytest
from conftest import ROOT, call, write_classes

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALLER = {"run": ["--steps=4", "--episodes=20", "--filters=4"], "evaluate": ["--streams=1"]}
SMALLER["sweep"] = SMALLER["run"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/arm.md", "docs/scaling.md"])
def test_the_examples_run(page, tmp_path):
    for line in "".join(blocks(page, "sh")).splitlines():
        _, _, module, *arguments = shlex.split(line)
        command = module.removeprefix("tfmeta.")
        if "--quick" not in arguments:  # test_reports.py runs that one
            assert call(command, *arguments, *SMALLER.get(command, []), cwd=tmp_path)[0]
    for code in blocks(page, "python"):
        script = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}\nassert logits.shape == (5, 5)"
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_examples_for_ones_own_images_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "examples", ["a", "b"])
    write_classes(tmp_path / "photos", [""], images=3)
    for line in "".join(blocks("docs/own_images.md", "sh")).splitlines():
        _, _, module, *arguments = shlex.split(line)
        call(module.removeprefix("tfmeta."), *arguments, cwd=tmp_path)
    names = {}
    exec("".join(blocks("docs/own_images.md", "python")), names)
    assert names["labels"]["label"].tolist() == ["a"] * 3
    assert (tmp_path / "labels.csv").read_text().count(",a,") == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
