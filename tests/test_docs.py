"""The docs' examples run, and print what their comments say."""

import re
import shlex

import pytest

from tests.tiny import ROOT
from tfc_jax.main import main


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/experiments.md"])
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(blocks(page, "python"))
    exec(code, {})
    expected = re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == expected != []


def test_the_guides_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("examples.csv", "input.csv"):
        (tmp_path / name).write_text(blocks("docs/guide.md", "csv")[0], "utf-8")
    for line in blocks("docs/guide.md", "sh")[0].splitlines():
        main(shlex.split(line, comments=True)[1:])
    assert (tmp_path / "labelled.csv").read_text("utf-8").count('"founder of","founder of"') == 2
    assert capsys.readouterr().out.count("(4 of 4;") >= 3
