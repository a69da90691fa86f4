"""The README's code and the examples run, on the real default model."""

import re
import runpy
from pathlib import Path

import pytest

from lovec import ConfidenceLM

ROOT = Path(__file__).parent.parent
SCORED_LINE = r"[01]\.\d\d +\w"
EXAMPLES = {
    "quick_start.py": SCORED_LINE,
    "filter_sentences.py": r"Kept \d+ of [1-9]",
    "score_another_model.py": r"0\.[7-9]\d  Mount Everest.*0\.[0-5]\d  It was first climbed",
    "langchain_rag.py": r"Ocean \(searches: 0\).*\['Skerrow Lighthouse'\]",
    "langgraph_router.py": r"Ocean\? \[recall\].*blue\? \[look_up\] [^\n]*cheese",
    "llama_index_engine.py": SCORED_LINE + r".*Sources: \['Skerrow ferry'",
}


@pytest.fixture(autouse=True)
def _load_the_model_once(lm, monkeypatch):
    monkeypatch.setattr(ConfidenceLM, "from_pretrained", lambda: lm)


@pytest.mark.parametrize("name", sorted(file.name for file in ROOT.glob("examples/*.py")))
def test_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert re.search(EXAMPLES[name], capsys.readouterr().out, re.DOTALL)


def test_readme(capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert re.search(SCORED_LINE, capsys.readouterr().out)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
