"""Quoting a passage in place of a doubtful answer, on scripted models, heads and attention."""

import pytest

from lovec import AdaptiveRAG, Answer, ModelLoadError, Passage
from lovec.retrieval import attention, heads
from lovec.types.display import to_terminal
from tests.rag_fakes import OTHER, QUESTION, REFUSAL, RIGHT, WRONG, Retriever, plain_lm

BILLING = Passage(f"# Billing\nWe accept cards. {RIGHT}", metadata={"source": "billing.md"})
QUOTED = f"source: billing.md\n\n{BILLING.text}"


@pytest.fixture
def ask(tokenizer, monkeypatch):
    """Answer with a script, from passages that have these shares of the writer's attention."""

    def generate(script, shares=None, question=QUESTION, threshold=0.6, found=(), **options):
        shares = shares or {BILLING: 0.9, OTHER: 0.1}

        async def attention_shares(*_):
            return shares

        monkeypatch.setattr(attention, "attention_shares", attention_shares)
        rag = AdaptiveRAG(
            plain_lm([script], tokenizer), Retriever([*(found or shares)]), threshold, grounded=True
        )
        return rag.generate(question, **options)

    return generate


def test_a_sure_answer_stays_in_the_writers_words(ask):
    assert ask(RIGHT).text == RIGHT


def test_the_first_doubtful_claim_ends_the_writing_and_the_passage_is_shown(ask):
    answer = ask(f"We accept cards. {WRONG} Cheques are fine too.")
    assert (answer.text, answer.finish_reason, answer.declined) == (QUOTED, "stop", False)
    assert [s.kind for s in answer] == ["no_claim", "no_claim", "claim", "claim"]
    assert all(s.evidence.passage == BILLING and s.evidence.quote in BILLING.text for s in answer)
    assert [step.draft.text for step in answer.trace if step.draft] == ["We accept cards.", WRONG]
    assert to_terminal(answer[0], colour=False) == "[1.00, no claim] source: billing.md"
    assert Answer.from_json(answer.to_json()) == answer


def test_a_faithful_copy_of_a_lesser_passage_gives_way_to_the_first(ask):
    shares = {BILLING: 0.7, OTHER: 0.3}
    assert ask(f"{OTHER.text} {RIGHT}", shares).text == QUOTED
    assert ask(f"{RIGHT} {OTHER.text}", shares).text == f"{RIGHT} {OTHER.text}"


def test_the_writer_and_the_search_together_outvote_attention(ask):
    assert ask(RIGHT, {OTHER: 0.7, BILLING: 0.3}, found=[BILLING, OTHER]).text == RIGHT


def test_a_long_copy_is_stopped_and_the_passage_is_shown(ask):
    steps = [f"Press key {number} twice." for number in range(6)]
    shares = {Passage(" ".join(steps)): 1.0}
    assert ask(" ".join(steps[:4]), shares).text == " ".join(steps[:4])
    answer = ask(" ".join(steps[::-1]), shares)
    assert answer.text == " ".join(steps)
    assert sum(step.draft is not None for step in answer.trace) == 5


@pytest.mark.parametrize("own", [0, 3])
def test_a_long_answer_stays_if_the_quotation_would_lack_some_of_it(ask, own):
    steps = [f"Press key {number} twice." for number in range(6)]
    first, second = Passage(" ".join(["Keys.", *steps[:own]])), Passage(" ".join(steps[own:]))
    answer = ask(" ".join(steps), {first: 0.55, second: 0.45}, found=[second, first])
    assert answer.text == " ".join(steps)


def test_a_runner_up_that_is_cut_keeps_no_whole_passage_from_being_quoted(ask):
    assert ask(WRONG, {BILLING: 0.7, Passage("Tea. " * 2000): 0.3}).text == QUOTED


def test_a_quotation_does_not_vouch_for_itself(ask, verdicts):
    verdicts["answers"] = 0.9
    assert [s.confidence for s in ask(WRONG)] == pytest.approx([9 / 13.25] * 4)
    assert ask(WRONG, threshold=0.8).declined
    verdicts["answers"] = 0.8
    assert ask(WRONG).declined


@pytest.mark.parametrize(("encoder", "declined"), [(0.1, True), (ModelLoadError("No."), False)])
def test_the_encoder_has_a_say_if_it_loads(ask, monkeypatch, encoder, declined):
    async def weigh(scorer, claim, *names):
        if not scorer and isinstance(encoder, Exception):
            raise encoder
        return [(0.9 if scorer else encoder) * (name == "answers") for name in names]

    monkeypatch.setattr(heads, "weigh", weigh)
    assert ask(WRONG).declined == declined


def test_of_two_files_only_the_likelier_is_quoted(ask, verdicts):
    rival = Passage("Refunds take 30 days.", metadata={"source": "other-shop.md"})
    verdicts["answers"] = lambda claim: 0.95 if BILLING in claim.passages else 0.8
    assert ask(WRONG, {rival: 0.55, BILLING: 0.45}).text == QUOTED


def test_files_of_one_name_in_two_folders_are_rivals(ask):
    terms = {
        Passage(f"Pay in {days} days.", metadata={"file_name": "t.md", "file_path": path}): 0.5
        for days, path in ((30, "/acme/t.md"), (60, "/globex/t.md"))
    }
    assert ask(WRONG, terms).text == "file_name: t.md\n\nPay in 30 days."


@pytest.mark.parametrize("text", ["Set it so:\n\n    a {\n      b;\n    }", "Is it free\n✗"])
def test_a_quotation_keeps_an_end_that_is_no_sentence(ask, text):
    assert ask(WRONG, {Passage(text): 1.0}).text == text


def test_steps_that_run_over_two_passages_keep_their_order(ask):
    late, early = (
        Passage(text, id=f"a.md#{number}", metadata={"source": "a.md"})
        for number, text in ((10, "Then close it."), (9, "First open it."))
    )
    answer = ask(WRONG, {late: 0.55, early: 0.45})
    assert [s.text for s in answer if s.kind == "claim"] == [early.text, late.text]


def test_a_passage_in_another_language_is_not_quoted(ask):
    czech = Passage("Vrácení peněz trvá čtrnáct dní od chvíle, kdy zboží obdržíme.")
    assert ask(WRONG, {czech: 1.0}).declined
    assert ask(WRONG, {czech: 1.0}, "Jak dlouho trvá vrácení peněz?").text == czech.text


def test_two_passages_of_one_file_are_quoted_together(ask):
    fees = Passage("There is no fee.", metadata=BILLING.metadata)
    answer = ask(WRONG, {BILLING: 0.55, fees: 0.45})
    assert answer.text == f"{QUOTED}\n\nsource: billing.md\n\nThere is no fee."


def test_a_quotation_shows_no_metadata_but_where_it_is_from(ask):
    metadata = {"source": "/home/ann/billing.md", "owner": "Ann", "title": "Secret"}
    answer = ask(WRONG, {Passage(RIGHT, metadata=metadata, hidden_keys=("title",)): 1.0})
    assert answer.text == f"source: billing.md\n\n{RIGHT}"


@pytest.mark.parametrize(
    "options",
    [
        {"question": "Wie lange dauert eine Erstattung?"},
        {"max_new_tokens": 12},
        {"stop": "Observation:"},
        {"context": "Refunds are late this month."},
    ],
)
def test_nothing_is_quoted_that_could_not_stand_as_the_answer(ask, options):
    assert ask(WRONG, **options).declined


def test_nothing_is_quoted_once_the_writer_says_that_the_documents_lack_it(ask):
    assert ask(f"{REFUSAL} {WRONG}").declined
