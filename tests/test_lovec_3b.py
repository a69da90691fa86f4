"""The real lovec-3b, on its default engine. `make test-3b` runs it."""

import pytest

from lovec import AdaptiveRAG, FolderRetriever
from tests.helpers import ROOT

pytestmark = pytest.mark.lovec_3b


@pytest.fixture(scope="module")
def model(lm_3b):
    return lm_3b


@pytest.fixture(scope="module")
def rag(model):
    return AdaptiveRAG(model, FolderRetriever(ROOT / "examples/handbook/docs"), grounded=True)


@pytest.mark.parametrize(
    ("question", "form", "right", "wrong"),
    [
        ("What are whales?", "Whales are {}.", "mammals", "fish"),
        ("What is Australia's capital?", "The capital of Australia is {}.", "Canberra", "Perth"),
        ("Who wrote Hamlet?", "Hamlet was written by {}.", "Shakespeare", "Dickens"),
    ],
)
def test_a_false_twin_fails_and_its_wrong_word_is_marked(model, question, form, right, wrong):
    [true], [false] = (model.tag(question, form.format(word)) for word in (right, wrong))
    assert false.confidence < 0.5 < 0.7 < true.confidence
    assert wrong in false.text[false.spans[0].start : false.spans[0].end]


def test_passages_decide(model):
    policy = ["You can return shoes within 21 days."]
    [true], [false] = (
        model.tag("How long do I have?", f"You have {days} days.", context=policy)
        for days in (21, 30)
    )
    assert false.confidence < 0.5 < true.confidence


def test_it_scores_its_answer_as_it_would_score_the_text(model):
    question = "Who was Marie Curie? Answer in two short sentences."
    answer = model.generate(question, max_new_tokens=80)
    assert "Curie" in answer.text
    assert "Wait" not in answer.text
    again = model.tag(question, answer.text)
    assert [s.confidence for s in again] == pytest.approx([s.confidence for s in answer], abs=0.03)


def test_it_answers_from_documents(rag):
    answer = rag.generate("How long can I test it out before I have to pay?")
    assert "19 days" in answer.text
    assert "plans.md" in [s.evidence.passage.name for s in answer if s.evidence]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What does an editor cost a month on Guild, billed yearly?", "$22"),
        ("Can I get my two-factor codes by SMS?", "No. We do not send codes by text message."),
    ],
)
def test_it_reads_a_table_and_says_no(rag, question, expected):
    assert expected in rag.generate(question).text


def test_it_declines_what_the_documents_lack(rag):
    assert rag.generate("In which year was the company founded?").declined
