"""The docs' Python blocks and the examples run.

The real 360M model stands in for every model that they name, and its answers are cut short.
"""

import re
import runpy
import shutil

import pytest

from lovec import BUNDLED_ADAPTER
from lovec.checkpoints.checkpoint import BUNDLED
from lovec.text.prompts import Prompter
from lovec.types.decoding import Decoding
from tests.helpers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"(<!-- needs a (?:server|GPU) -->\s*)?```python\n(.*?)```", re.DOTALL)
SCORED_LINE = r"[01]\.\d\d\]? +\w"
EXAMPLES = {
    "quick_start.py": SCORED_LINE,
    "filter_sentences.py": r"Kept \d+ of [1-9]",
    "score_another_model.py": r"0\.[7-9]\d\] Mount Everest.*0\.[0-5]\d\] It was first climbed",
    "answer_from_documents.py": r"(Declined|billing\.md)",
    "langchain_rag.py": r"Australia\? \(searches: \d.*bike\? \(searches: \d.*" + SCORED_LINE,
    "llama_index_engine.py": r"Prejudice\? \(searches: \d.*bike\? \(searches: \d.*" + SCORED_LINE,
}


def runnable(page):
    return [code for needs, code in BLOCK.findall(page.read_text(encoding="utf-8")) if not needs]


def cut_answers(monkeypatch, most):
    parse = Decoding.parse

    def short(options):
        decoding = parse(options)
        return decoding.model_copy(update={"max_new_tokens": min(decoding.max_new_tokens, most)})

    monkeypatch.setattr(Decoding, "parse", short)


@pytest.fixture(autouse=True)
def _one_small_model(lm, monkeypatch):
    def load(checkpoint, *_):
        return lm.backend, Prompter(checkpoint.settings, lm.prompter.tokenizer)

    async def stay_open():
        pass

    monkeypatch.setitem(BUNDLED, "lovec-3b", BUNDLED_ADAPTER)
    monkeypatch.setattr("lovec.model.load", load)
    monkeypatch.setattr("lovec.loading.scorers.load", load)
    monkeypatch.setattr("lovec.frameworks.options._by_name", {})
    monkeypatch.setattr(lm.backend, "close", stay_open)


@pytest.mark.parametrize("name", sorted(file.name for file in ROOT.glob("examples/*.py")))
def test_example(name, capsys, monkeypatch):
    cut_answers(monkeypatch, 40)
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert re.search(EXAMPLES[name], capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_python_blocks_run_in_order(page, tmp_path, monkeypatch, capsys):
    cut_answers(monkeypatch, 12)
    for folder in ("runs/sft", "runs/granite"):
        shutil.copytree(BUNDLED_ADAPTER, tmp_path / folder)
    shutil.copytree(ROOT / "examples/handbook/docs", tmp_path / "docs")
    shutil.copytree(ROOT / "examples/handbook", tmp_path / "examples/handbook")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "docs"}
    for code in runnable(page):
        exec(compile(code, page.name, "exec"), names)
    assert page.name != "README.md" or re.search(SCORED_LINE, capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target


def test_the_reference_follows_the_docstrings():
    pages = runpy.run_path(str(ROOT / "recipes/build_reference.py"))["pages"]()
    stale = [file.name for file, text in pages.items() if file.read_text("utf-8") != text]
    assert not stale, "Run `make reference`."
