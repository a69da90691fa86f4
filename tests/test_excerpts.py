"""Grounded answers of a small model, from the facts that its finder picks."""

import numpy as np
import pytest

from lovec import AdaptiveRAG, ConfidenceLM, Passage, Settings, runtime
from lovec.retrieval.grounded import INSTRUCTION
from lovec.retrieval.quoting import FROM_EXCERPT
from lovec.scorers.finder import Finder
from lovec.text.facts import facts_in
from lovec.text.kinds import asks_broadly, asks_yes_or_no
from lovec.text.prompts import Prompter
from lovec.text.ranges import fits_range
from tests.fakes import ScriptedBackend

FACT, ROW = "Refunds take **14 days**.", "| Wire | No | £3 |"
BILLING = Passage(
    f"# Billing\nWe accept cards. {FACT} They go to your bank.\n\n"
    f"| Way | Refunded | Fee |\n|---|---|---|\n{ROW}",
    metadata={"source": "billing.md"},
)
OTHER = Passage("The office is in Oslo.")
STEPS = Passage("To cancel:\n1. Open Settings.\n2. Press Cancel.\n\nWe are sorry.")
SHORT, SAID = "Refunds take 14 days.", "A wire costs £3."


class Steady:
    """Scores the written sentence as told, and has a finder that goes by the ends of facts."""

    def __init__(self, confidence, ends):
        self.confidence, self.asked = confidence, []
        asked = self.asked

        class Scripted(Finder):
            async def weigh(self, question, facts):
                asked.append((question, facts))
                hits = ([p for end, p in ends.items() if fact.endswith(end)] for fact in facts)
                return [hit[0] if hit else (0.01, 0.5) for hit in hits]

        self.kind = Scripted

    def score(self, claim):
        return self.confidence if claim.text == SAID else 0.9


@pytest.fixture
def ask(tokenizer):
    def answer(
        question, ends, confidence=0.9, written=SAID, first=(), later=(), rag=None, **options
    ):
        def write(prompt):
            if "a full question" in prompt:
                return ['The last message as one question: "Are refunds by wire quick?"']
            return ["Keywords: 1. **Premises**" if "five keywords" in prompt else written]

        backend, scorer = ScriptedBackend(write, tokenizer), Steady(confidence, ends)
        prompter = Prompter(Settings(trained=False, scorer="probe"), tokenizer)
        lm = ConfidenceLM(backend, prompter, "plain", scorer=scorer)
        scorer.finder = scorer.kind(lm.model, None)
        answer.seen, answer.asked = backend.seen, scorer.asked

        def search(query):
            return [*first, BILLING, STEPS, *(later if "Premises" in query else ())]

        return AdaptiveRAG(lm, search, grounded=True, **rag or {}).generate(question, **options)

    return answer


def test_a_sentence_is_quoted_with_its_file_and_nothing_is_written(ask):
    answer = ask("How long do refunds take?", {SHORT: (0.3, 0.5)})
    assert (answer.text, answer.declined, answer.searches, ask.seen) == (SHORT, False, 1, [])
    assert (answer[0].evidence.quote, answer[0].evidence.passage) == (FACT, BILLING)
    assert (answer.sources, answer.trace[-1].kept) == ([BILLING], True)


@pytest.mark.parametrize(("yes", "verdict"), [(0.9, "Yes. "), (0.1, "No. "), (0.7, "")])
def test_yes_or_no_comes_first_if_the_finder_is_sure(ask, yes, verdict):
    answer = ask("Are refunds quick?", {SHORT: (0.9, yes)})
    assert answer.text == verdict + SHORT
    assert [(s.confidence, s.evidence.quote) for s in answer] == [(0.9, FACT)] * len(answer)


def test_more_facts_follow_if_they_clearly_answer_and_none_comes_twice(ask):
    ends = {SHORT: (0.95, 0.5), "bank.": (0.8, 0.5), "cards.": (0.6, 0.5)}
    assert ask("How do refunds work?", ends).text == f"{SHORT} They go to your bank."


@pytest.mark.parametrize(("score", "text"), [(1.0, "It is in Oslo."), (None, "It is in Bergen.")])
def test_the_searchs_order_settles_a_near_tie_if_it_has_scores(ask, score, text):
    found = [Passage(f"It is in {city}.", score=score) for city in ("Oslo", "Bergen")]
    answer = ask("Where is it?", {"Oslo.": (0.5, 0.5), "Bergen.": (0.55, 0.5)}, first=found)
    assert answer.text == text


def test_a_figure_in_range_picks_a_row_but_does_not_make_a_table_relevant(monkeypatch):
    async def read(model, question, facts):
        return [np.array([state, fit]) for state, fit in [(-4.0, 1), (0.0, 1), (0.0, -1)]]

    monkeypatch.setattr("lovec.scorers.finder.read_facts", read)
    finder = Finder(None, np.array([[1.0, 4.0, 0.0]]))
    (unrelated,), (inside,), (outside,) = runtime.run(finder.weigh("Which?", []))
    assert max(unrelated, outside) < 0.1 < 0.7 < inside


def test_steps_keep_their_layout_and_each_has_its_own_quote(ask):
    answer = ask("How do I cancel?", {"\n2. Press Cancel.": (0.9, 0.5)})
    assert answer.text == "To cancel:\n1. Open Settings.\n2. Press Cancel."
    assert "Press Cancel." in answer[-1].evidence.quote


@pytest.mark.parametrize(
    ("options", "truncated"), [({"max_new_tokens": 2}, True), ({"stop": ["\n"]}, False)]
)
def test_a_quote_heeds_the_token_limit_and_stop_strings(ask, options, truncated):
    answer = ask("How do I cancel?", {"\n2. Press Cancel.": (0.9, 0.5)}, **options)
    assert (answer.text, answer.truncated) == ("To cancel:", truncated)


def test_a_row_is_put_into_words_from_it_alone_and_an_echo_is_left_out(ask):
    answer = ask(
        "I pay by wire. What is the fee?", {"£3.": (0.9, 0.5)}, written=f"I pay by wire. {SAID}"
    )
    assert (answer.text, answer[0].evidence.quote, answer.sources) == (SAID, ROW, [BILLING])
    assert FROM_EXCERPT in ask.seen[-1]
    assert "We accept cards" not in ask.seen[-1]


@pytest.mark.parametrize("fault", [{"confidence": 0.3}, {"written": "I don't know."}])
def test_unsupported_words_give_way_to_the_rows_answering_cell(ask, fault):
    answer = ask("What is a wire's fee?", {"£3.": (0.9, 0.5)}, **fault)
    assert answer.text == "Way: Wire, Fee: £3."
    assert [step.kept for step in answer.trace[1:]] == [False, True]


def test_the_answering_cell_decides_between_yes_and_no(ask):
    answer = ask("Are wires refunded?", {"No, Fee: £3.": (0.9, 0.9), "No.": (0.9, 0.1)})
    assert answer.text == "No. Way: Wire, Refunded: No."


def test_a_row_of_ticks_is_judged_by_its_cells(ask):
    plans = Passage("| Feature | Solo | Team |\n|---|---|---|\n| Export | No | Yes |")
    ends = {"No, Team: Yes.": (0.2, 0.5), "Solo: No.": (0.9, 0.1)}
    answer = ask("Can I export on Solo?", ends, later=[plans])
    assert answer.text == "No. Feature: Export, Solo: No."


@pytest.mark.parametrize(("chance", "text"), [(0.5, SAID), (0.9, SHORT)])
def test_a_broad_request_reads_whole_passages_unless_one_fact_clearly_answers(ask, chance, text):
    assert ask("Explain refunds.", {SHORT: (chance, 0.5)}).text == text


@pytest.mark.parametrize("asked", ["What now?", "What happens next?", "What should we do?"])
@pytest.mark.parametrize(("chance", "text"), [(0.05, SAID), (0.5, SHORT)])
def test_what_next_reads_whole_passages_if_no_fact_answers(ask, asked, chance, text):
    assert ask(f"Our card failed. {asked}", {SHORT: (chance, 0.5)}).text == text


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Could you summarise the leave rules?", True),
        ("How does billing work?", True),
        ("What does it cost, and when do I pay?", True),
        ("What is on the price list?", False),
        ("How long do refunds take?", False),
    ],
)
def test_broad_requests(message, expected):
    assert asks_broadly(message) is expected


def test_without_a_fact_it_searches_in_other_words_and_reads_only_what_is_new(ask):
    answer = ask("Where are you?", {"Oslo.": (0.9, 0.5)}, later=[OTHER])
    assert (answer.text, answer.searches, ask.asked[-1][1]) == (OTHER.text, 2, [OTHER.text])


@pytest.mark.parametrize(
    ("chance", "rag", "searches"),
    [(0.15, {}, 2), (0.15, {"max_searches": 1}, 1), (0.9, {"threshold": 0.95}, 1)],
)
def test_a_fact_that_is_beside_the_point_or_scores_low_is_declined(ask, chance, rag, searches):
    answer = ask("Are refunds quick?", {SHORT: (chance, 0.99)}, rag=rag)
    assert (answer.declined, answer.searches, len(answer)) == (True, searches, 1)
    assert not any(INSTRUCTION in prompt for prompt in ask.seen)


def test_a_follow_up_is_asked_in_full(ask):
    turns = [("user", "Are refunds quick?"), ("assistant", "They are."), ("user", "And by wire?")]
    ask([{"role": role, "content": text} for role, text in turns], {SHORT: (0.9, 0.5)})
    assert ask.asked[0][0] == "Are refunds by wire quick?"


def test_with_a_system_message_the_model_writes(ask):
    chat = [{"role": "system", "content": "Be polite."}, {"role": "user", "content": "How long?"}]
    assert ask(chat, {SHORT: (0.9, 0.5)}).text == SAID
    assert "Be polite." in ask.seen[-1]


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        (
            "# A\nKeys expire. They last a year.",
            ["A: Keys expire.", "A: Keys expire. They last a year."],
        ),
        (
            "Bring:\n- ID\n- cash\n\nBe early.",
            ["Bring:\n- ID\n- cash", "Bring: ID", "Bring: cash", "Be early."],
        ),
        ("1. Open it.\n2. Shut it.", ["1. Open it.\n2. Shut it.", "Open it.", "Shut it."]),
        ("| A | B |\n|---|---|\n| 1 | 2 |", ["A: 1, B: 2."]),
        ("# Only a heading", []),
    ],
)
def test_facts_stand_alone(text, facts):
    assert [fact.text for fact in facts_in(text)] == facts


@pytest.mark.parametrize(
    ("figure", "cell", "fit"),
    [
        ("eight", "6 to 12 years", 1),
        ("13", "6\u201312", -1),
        ("£22,000", "£17,401 to £26,900", 1),
        ("2", "Under 2 years", -1),
        ("2", "Up to 2 kg", 1),
        ("9.5", "Over 6 and up to 14 kg", 1),
        ("20", "Over 6 and up to 14 kg", -1),
        ("6", "Over 6", -1),
        ("13", "13 years or more", 1),
        ("12", "13+", -1),
        ("many", "6 to 12", 0),
        ("6", "6 rooms", 0),
    ],
)
def test_a_figure_picks_its_range(figure, cell, fit):
    assert fits_range(f"I have {figure}. What now?", f"Size: {cell}, Fee: £5.") == fit


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Can we pay by wire?", True),
        ("We're on Guild. Is SAML 2.0 included?", True),
        ("If I restore a backup, won't it wipe my data? ", True),
        ("And doesn’t that cost extra?", True),
        ("How long can I wait?", False),
        ("Is it free? If not, what does it cost?", False),
        ("Can you tell me how to export?", False),
        ("Do you know what an Anchor is?", False),
        ("Can we pay by wire, and how?", True),
        ("Do tell me more.", False),
    ],
)
def test_questions_for_yes_or_no(message, expected):
    assert asks_yes_or_no(message) is expected
