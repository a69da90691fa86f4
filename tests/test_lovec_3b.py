"""The real lovec-3b, on its default engine. `make test-3b` runs it."""

import json

import pytest

from lovec import AdaptiveRAG, FolderRetriever, Passage
from tests.helpers import ROOT

pytestmark = pytest.mark.lovec_3b

with (ROOT / "tests/fixtures/scoring.jsonl").open(encoding="utf-8") as lines:
    FAULTS = list(map(json.loads, lines))


@pytest.fixture(scope="module")
def model(lm_3b):
    return lm_3b


@pytest.fixture(scope="module")
def rag(model):
    return AdaptiveRAG(model, FolderRetriever(ROOT / "examples/handbook/docs", k=3), grounded=True)


@pytest.mark.parametrize(
    ("question", "form", "right", "wrong"),
    [
        ("What are whales?", "Whales are {}.", "mammals", "fish"),
        ("What is Australia's capital?", "The capital of Australia is {}.", "Canberra", "Sydney"),
        ("Who wrote Hamlet?", "Hamlet was written by {}.", "Shakespeare", "Dickens"),
    ],
)
def test_a_false_twin_fails_and_its_wrong_word_is_marked(model, question, form, right, wrong):
    [true], [false] = (model.tag(question, form.format(word)) for word in (right, wrong))
    assert false.confidence < 0.5 < 0.7 < true.confidence
    assert wrong in false.text[false.spans[0].start : false.spans[0].end]


@pytest.mark.parametrize("row", FAULTS, ids=lambda row: f"{row['kind']}-{row['supported']}")
def test_only_what_the_passages_support_passes(model, row):
    metadata = row.get("metadata", [{}] * len(row["context"]))
    context = [Passage(t, metadata=m) for t, m in zip(row["context"], metadata, strict=True)]
    [statement] = model.tag(row["question"], [row["text"]], context=context)
    assert (statement.kind, statement.confidence >= 0.7) == ("claim", row["supported"])


def test_it_scores_its_answer_as_it_would_score_the_text(model):
    question = "Who was Marie Curie? Answer in two short sentences."
    answer = model.generate(question, max_new_tokens=80)
    assert "Curie" in answer.text
    assert "Wait" not in answer.text
    again = model.tag(question, answer.text)
    assert [s.confidence for s in again] == pytest.approx([s.confidence for s in answer], abs=0.03)


@pytest.mark.parametrize(
    "question", ["Our card got declined. What now?", "What happens if our card gets declined?"]
)
def test_it_answers_from_documents(rag, question):
    answer = rag.generate(question, max_new_tokens=40)
    assert "10 days" in answer.text
    assert answer[0].evidence.passage.name == "billing.md"


@pytest.mark.parametrize(
    ("question", "searches"), [("How many seats does our plan have?", 1), ("Who wrote Emma?", 0)]
)
def test_it_knows_before_the_first_word_whether_to_search(model, question, searches):
    queries = []
    AdaptiveRAG(model, queries.append).look_up(question)
    assert len(queries) == searches


def test_it_keeps_the_passage_that_answers_wherever_the_search_put_it(model):
    right = "New staff get their first pay three weeks after they start."
    found = ["First, check that your voucher was paid.", "Your first day is on a Monday.", right]
    rag = AdaptiveRAG(model, lambda query: [*found, "Pay invoices when due."], grounded=True)
    answer = rag.generate("first payday when", max_new_tokens=24)
    assert "three weeks" in answer.text
    # The runner-up's share is so near the bar for staying that rounding decides.
    assert [passage.text for passage in answer.sources] in ([right], [right, found[1]])


def test_the_system_prompt_tells_which_passage_applies(model):
    terms = [
        Passage(f"Payment is due within {days} days.", metadata={"source": f"{name}.md"})
        for name, days in (("acme", 30), ("globex", 60))
    ]
    chat = [
        {"role": "system", "content": "This user is a Globex customer."},
        {"role": "user", "content": "When is payment due?"},
    ]
    answer = AdaptiveRAG(model, lambda query: terms, grounded=True).generate(chat)
    assert "60 days" in answer.text


def test_it_declines_what_the_documents_lack(rag):
    assert rag.generate("In which year was the company founded?").declined
