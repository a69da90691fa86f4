"""The evidence scorer, and the quotes that every scorer names."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lovec import Passage, ScoreError
from lovec.judges import LLMJudge
from lovec.scorers import Claim
from lovec.scorers.evidence import EvidenceScorer, SupportWeights
from lovec.scorers.nli import NLI
from lovec.scorers.support import Support
from lovec.text.prompts import to_messages
from lovec.text.quotes import find_evidence
from tests.helpers import TableJudge, recipe, row, write

POLICY = """## Returns

You can return most items within 21 days of delivery. Gift cards can't be returned.

## Plans

| Plan | Screens | Downloads |
|---|:-:|---|
| Solo | 1 | 10 |
| Duo | 2 | 25 |

Prices include tax."""
GIFT, SHOES, DUO = "Can I return a gift card?", "Can I return shoes?", "What does Duo include?"


def claim(question, text, *passages):
    return Claim(text, to_messages(question), tuple(map(Passage, passages or [POLICY])))


@pytest.fixture(scope="module")
def scorer():
    return EvidenceScorer()


@pytest.mark.parametrize(
    ("question", "right", "wrong"),
    [
        (GIFT, "No.", "Yes, within 21 days."),
        (GIFT, "No, gift cards can't be returned.", "Yes, you can."),
        (SHOES, "Most items can be returned within 21 days.", "You can return items for 30 days."),
        (DUO, "The Duo plan has 25 downloads.", "The Duo plan has 10 downloads."),
        (DUO, "Tax is included in the price.", "It comes with a free speaker."),
    ],
)
def test_a_supported_sentence_passes_and_its_twin_does_not(scorer, question, right, wrong):
    with ThreadPoolExecutor() as threads:
        high, low = threads.map(scorer.score, [claim(question, right), claim(question, wrong)])
    assert high.confidence > 0.7 > 0.35 > low.confidence


def test_the_right_passage_is_found_among_many_long_ones(scorer):
    filler = [f"Shelf {i} has lamps. " * 40 + "x" * 900 for i in range(100)]
    found = claim(DUO, "The Duo plan has 25 downloads.", *filler[:50], POLICY, *filler[50:])
    assert len(Support(found).pair[0]) < 700
    assert scorer.score(found).confidence > 0.7


@pytest.mark.parametrize(("rating", "marked"), [(1, ["Globex", "45"]), (9, [])])
def test_a_doubted_sentence_has_spans_on_what_the_passages_lack(rating, marked):
    text = "1. On Duo, Globex gives you two screens and 45 downloads [3]."
    score = EvidenceScorer(TableJudge(default=rating)).score(claim(DUO, text))
    assert [text[span.start : span.end] for span in score.spans] == marked


def test_nothing_supports_a_claim_without_passages():
    assert EvidenceScorer().score(Claim("Cats purr.", to_messages("Q?"))).confidence == 0


def test_a_judge_s_missing_verdict_is_an_error_unless_nothing_is_claimed(serve):
    server = serve(owner="hosted")
    server.fault = lambda handler, body: handler.stream([server.reply])
    scorer = EvidenceScorer(LLMJudge.from_server(server.url, "j", cache=False))
    server.reply = "Rating: 8/10"
    assert scorer.score(claim(GIFT, "No.")).confidence == 0.8
    server.reply = "Rating: x"
    assert scorer.score(claim(GIFT, "Let us see.")).kind == "no_claim"
    server.reply = "Hm."
    assert scorer.score(claim(GIFT, "I don't know.")).kind == "refusal"
    with pytest.raises(ScoreError, match="no readable verdict"):
        scorer.score(claim(GIFT, "No."))


@pytest.mark.parametrize(
    ("question", "text", "hypothesis"),
    [
        (GIFT, "Yes, within 21 days.", "You can return a gift card within 21 days."),
        ("I moved. Do you ship abroad?", "No, we don't.", "We ship abroad."),
        (GIFT, "No, gift cards can't be returned.", "Gift cards can't be returned."),
        (GIFT, "No refunds are given.", "No refunds are given."),
        (DUO, "- **Two** screens [1].", "Two screens ."),
    ],
)
def test_a_short_reply_is_checked_with_its_question(question, text, hypothesis):
    assert Support(claim(question, text)).pair[1] == hypothesis


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("question", "text", "quote"),
    [
        (GIFT, "Yes.", "Gift cards can't be returned."),
        (GIFT, "Yes, within 21 days.", "Gift cards can't be returned."),
        (DUO, "The Duo plan has 10 downloads.", "| Duo | 2 | 25 |"),
        ("Returns?", "Returns.", "You can return most items within 21 days of delivery."),
    ],
)
def test_the_evidence_is_the_quote_that_bears_most(question, text, quote, newline):
    passages = [Passage("---"), Passage(POLICY.replace("\n", newline))]
    found = find_evidence(text, question, passages)
    assert (found.quote, found.passage) == (quote, passages[1])


def test_fitted_weights_follow_the_train_rows(tmp_path, monkeypatch):
    def classify(_, pairs):
        return [[0, -5, -5] if "21" in text else [-5, -5, 0] for _, text in pairs]

    monkeypatch.setattr(NLI, "_classify", classify)
    contrary = row(("It is 21 days.", 0), ("It is a week.", 10), context=POLICY)
    usual = row(("It is 21 days.", 10), ("It is a week.", 0), context=POLICY, split="test")
    data = write(tmp_path / "data.jsonl", [contrary] * 20 + [usual] * 40)
    recipe("fit_evidence", "--data", data, "--output", tmp_path / "weights.json")
    weights = SupportWeights.model_validate_json((tmp_path / "weights.json").read_bytes())
    assert EvidenceScorer(weights=weights).score(claim(SHOES, "It is 21 days.")).confidence < 0.2


def test_the_earlier_name_of_quotes_leaves_the_evidence_alone():
    from lovec.judges.evidence import Evidence

    assert Evidence(POLICY).pieces
    assert find_evidence("Yes.", GIFT, [Passage("No.")]).quote == "No."
