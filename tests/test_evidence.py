"""The evidence scorer, and the quotes that every scorer names."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from lovec import ModelLoadError, Passage, ScoreError, Statement, runtime
from lovec.judges import LLMJudge
from lovec.loading.scorers import choose_scorer
from lovec.scorers import Claim
from lovec.scorers.checker import NLI_MODEL, NLI_REVISION, Checker, load
from lovec.scorers.encoder import Encoder
from lovec.scorers.evidence import EvidenceScorer
from lovec.scorers.pairs import pair_of
from lovec.scorers.running import run_scorer
from lovec.text.prompts import to_messages
from lovec.text.quotes import find_evidence
from tests.helpers import TableJudge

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


def score(scorer, claim):
    return runtime.run(run_scorer(scorer, claim, None))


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
        high, low = threads.map(
            partial(score, scorer), [claim(question, right), claim(question, wrong)]
        )
    assert high.confidence > 0.7 > 0.35 > low.confidence


@pytest.mark.parametrize(
    "text",
    [
        "Each employee gets a few hours a week for training.",
        "Laptops are replaced after three years.",
        "Staff may work from home two days a week, and laptops are never replaced.",
    ],
)
def test_a_swapped_period_or_a_false_clause_is_caught(scorer, text):
    rules = (
        "Staff may work from home two days a week. Each employee gets a few hours a month for "
        "training. Laptops are replaced after 12 months."
    )
    assert score(scorer, claim("What are the rules?", text, rules)).confidence < 0.35


def test_spare_quotes_are_added_only_for_a_claim_in_other_words():
    steps = "Add the broth and bring it to a boil. Reduce heat and cover. Stir in the rice. "
    page = steps + "Uploads that stall are discarded. This takes 48 hours. " + "Wait. " * 150
    copied, reworded = (
        pair_of(claim("How?", text, page)).premise
        for text in ("Reduce heat and cover.", "An upload is thrown away after two days.")
    )
    assert copied == "Reduce heat and cover."
    assert "discarded. This takes 48 hours." in reworded


def test_the_right_passage_is_found_among_many_long_ones(scorer):
    filler = [f"Shelf {i} has lamps. " * 40 + "x" * 900 for i in range(100)]
    found = claim(DUO, "The Duo plan has 25 downloads.", *filler[:50], POLICY, *filler[50:])
    assert len(pair_of(found).premise) < 700
    assert score(scorer, found).confidence > 0.7


@pytest.mark.parametrize(("rating", "marked"), [(1, ["Globex", "45"]), (9, [])])
def test_a_doubted_sentence_has_spans_on_what_the_passages_lack(rating, marked):
    text = "1. On Duo, Globex gives you two screens and 45 downloads [3]."
    found = score(EvidenceScorer(TableJudge(default=rating)), claim(DUO, text))
    assert [text[span.start : span.end] for span in found.spans] == marked


def test_nothing_supports_a_claim_without_passages():
    assert score(EvidenceScorer(), Claim("Cats purr.", to_messages("Q?"))).confidence == 0


def test_a_judge_s_missing_verdict_is_an_error_unless_nothing_is_claimed(serve):
    server = serve(owner="hosted")
    server.fault = lambda handler, body: handler.stream([server.reply])
    scorer = EvidenceScorer(LLMJudge.from_server(server.url, "j", cache=False))
    server.reply = "Rating: 8/10"
    assert score(scorer, claim(GIFT, "No.")).confidence == 0.8
    server.reply = "Rating: x"
    assert score(scorer, claim(GIFT, "Let us see.")).kind == "no_claim"
    server.reply = "Hm."
    assert score(scorer, claim(GIFT, "I don't know.")).kind == "refusal"
    with pytest.raises(ScoreError, match="no readable verdict"):
        score(scorer, claim(GIFT, "No."))


@pytest.mark.parametrize(
    ("question", "text", "hypothesis"),
    [
        (GIFT, "Yes, within 21 days.", "You can return a gift card within 21 days."),
        ("I moved. Do you ship abroad?", "No, we don't.", "We ship abroad."),
        (GIFT, "No, gift cards can't be returned.", "Gift cards can't be returned."),
        (GIFT, "No refunds are given.", "No refunds are given."),
        ("True or false: Duo has ads.", "False.", "Duo has ads."),
        (DUO, "- **Two** screens.", "What does Duo include? Two screens."),
    ],
)
def test_a_short_reply_is_checked_with_its_question(question, text, hypothesis):
    assert pair_of(claim(question, text)).hypothesis == hypothesis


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


@pytest.mark.parametrize(
    ("earlier", "passes"),
    [("The Pro plan costs £12 a month.", True), ("The Basic plan costs £5 a month.", False)],
)
def test_a_pronoun_stands_for_what_the_answer_named(scorer, earlier, passes):
    plans = (
        "The Basic plan costs £5 a month and has email support.",
        "The Pro plan costs £12 a month and has phone support.",
    )
    asked = claim("Which plans are there?", "It has phone support.", *plans)
    found = score(scorer, replace(asked, earlier=[Statement(earlier, 0.9)]))
    assert (found.confidence >= 0.7) is passes


def test_what_the_answer_or_the_user_said_before_is_no_evidence():
    said = claim("I heard that it is free. Is that so?", "You heard that it is free.")
    again = replace(claim(DUO, "It is free."), earlier=[Statement("Duo is free.", 0.1)])
    assert pair_of(said).background == pair_of(again).background == ""


def test_a_claim_may_rest_on_several_passages(scorer):
    filler = [f"Room {i} was painted last spring and has a new carpet." for i in range(30)]
    passages = ["The gym opens at 6 am.", *filler, "Towels at the gym cost £2."]
    right, wrong = (
        score(scorer, claim("The gym?", f"The gym opens at 6 am, and towels {rest}.", *passages))
        for rest in ("cost £2", "are free")
    )
    assert right.confidence > 0.7 > 0.35 > wrong.confidence


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("I don't have the full list, but the deposit is £600.", "claim"),
        ("Here are the steps that waive your right to a refund:", "claim"),
        ("No conozco la lista, pero la fianza es de 600 euros.", "claim"),
        ("The insurance does not cover theft.", "claim"),
        ("These pages say nothing about the deposit.", "refusal"),
        ("Supervisors do not see or review your medical documents.", "claim"),
        ("The context does not say whether you get paid during a government shutdown.", "refusal"),
        ("Windows:", "no_claim"),
        ("I'm sorry, I couldn't find that.", "refusal"),
        ("Just ask if you need anything more!", "no_claim"),
        ("Here is how to set it up:", "no_claim"),
    ],
)
def test_a_sentence_with_any_claim_in_it_is_a_claim(text, kind):
    assert Checker().kind(text) == kind


def test_the_encoder_computes_what_transformers_does():
    import torch
    from transformers import AutoModelForSequenceClassification

    reference = AutoModelForSequenceClassification.from_pretrained(
        NLI_MODEL, revision=NLI_REVISION, dtype=torch.float32
    ).requires_grad_(False)
    model = load("cpu")
    tokens = model.tokenizer.encode(POLICY * 4, "Duo has 25 downloads.").ids
    assert len(tokens) > 200  # Far positions share their embeddings.
    expected = reference(torch.tensor([tokens])).logits[0].log_softmax(0).tolist()
    for encoder, error in ((Encoder(reference.state_dict(), {}), 0.001), (model.encoder, 1)):
        found = encoder.verdict(encoder.states(tokens)[-1]).tolist()
        assert found == pytest.approx(expected, abs=error)


@pytest.mark.parametrize("name", ["evidence", "consistency", "auto", "luq"])
def test_the_device_reaches_the_checker(scripted, name):
    scorer = choose_scorer(name, device="abacus").build(lambda: scripted(["Yes."]).model)
    with pytest.raises(ModelLoadError, match="abacus"):
        score(scorer, claim(GIFT, "No."))
