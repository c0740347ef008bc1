"""The manual's commands and code work as written, here with a smaller budget."""

import re
import shlex
import subprocess
import sys

import pytest
from conftest import ROOT, call

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALLER = {"run": ["--steps=4", "--episodes=20", "--filters=4"], "evaluate": ["--streams=1"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/arm.md"])
def test_the_examples_run(page, tmp_path):
    for line in "".join(blocks(page, "sh")).splitlines():
        _, _, module, *arguments = shlex.split(line)
        command = module.removeprefix("tfmeta.")
        if "--quick" not in arguments:  # test_reports.py runs that one
            assert call(command, *arguments, *SMALLER.get(command, []), cwd=tmp_path)[0]
    for code in blocks(page, "python"):
        script = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}\nassert logits.shape == (5, 5)"
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
