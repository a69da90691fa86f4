"""Grounded answers of a small model, from the words of a passage that it copied."""

import pytest

from lovec import AdaptiveRAG, ConfidenceLM, Passage, Settings
from lovec.retrieval.excerpts import FROM_EXCERPT
from lovec.retrieval.grounded import INSTRUCTION
from lovec.text.kinds import asks_yes_or_no
from lovec.text.prompts import Prompter
from tests.fakes import ScriptedBackend

FACT, ROW = "Refunds take **14 days**.", "| Wire | No |"
BILLING = Passage(
    f"We accept cards. {FACT}\n\n| Way | Refunded |\n|---|---|\n{ROW}",
    metadata={"source": "billing.md"},
)
OTHER = Passage("The office is in Oslo.")
SHORT, SAID = "Refunds take 14 days.", "Yes, within 14 days."


class Copier(ScriptedBackend):
    """Copies a fact, answers from an excerpt, and has another reply to whole passages."""

    def __init__(self, tokenizer, copied, yes, whole):
        super().__init__(self.write, tokenizer)
        self.copied, self.yes, self.whole = copied, yes, whole

    def write(self, prompt):
        if "Which fact" in prompt:
            return [f'The relevant fact from the context is: "{self.copied}" So it is.']
        if "a full question" in prompt:
            return ['The last message as one question: "Are refunds by wire quick?"']
        return [SAID if FROM_EXCERPT in prompt else self.whole]

    async def probabilities(self, transcript, candidates):
        return [{"Yes": self.yes, "No": 1 - self.yes}[candidate] for candidate in candidates]


class Steady:
    def __init__(self, confidence):
        self.confidence = confidence

    def score(self, claim):
        return self.confidence if claim.text == SAID else 0.9


@pytest.fixture
def ask(tokenizer):
    def answer(question, copied=SHORT, yes=0.9, confidence=0.9, whole=""):
        backend = Copier(tokenizer, copied, yes, whole)
        prompter = Prompter(Settings(trained=False, scorer="probe"), tokenizer)
        lm = ConfidenceLM(backend, prompter, "plain", scorer=Steady(confidence))
        rag = AdaptiveRAG(lm, lambda _: [OTHER, BILLING], grounded=True)
        return rag.generate(question), backend.seen

    return answer


@pytest.mark.parametrize(("copied", "quote"), [(SHORT, FACT), ("Way: Wire; Refunded: No", ROW)])
def test_yes_or_no_is_answered_from_the_excerpt_alone_and_names_the_file(ask, copied, quote):
    answer, seen = ask("Are refunds quick?", copied)
    assert (answer.text, answer.declined, answer.searches) == (SAID, False, 1)
    assert (answer[0].evidence.quote, answer[0].evidence.passage) == (quote, BILLING)
    assert answer.sources == [BILLING]
    assert copied in seen[-1]
    assert "We accept cards" not in seen[-1]
    assert not any(INSTRUCTION in prompt for prompt in seen)


@pytest.mark.parametrize(
    ("copied", "kept"),
    [
        (
            'We accept cards. Refunds take 14 days."' + " So it is." * 30,
            "We accept cards. " + SHORT,
        ),
        ("We accept cards. Refunds take" + " very" * 60, "We accept cards."),
        ("Wire; No", "Way: Wire; Refunded: No"),
    ],
)
def test_the_excerpt_has_whole_sentences_and_rows(ask, copied, kept):
    _, seen = ask("Are refunds quick?", copied)
    assert f"{kept}\n\nQuestion:" in seen[-1]


def test_an_unsure_answer_to_an_open_question_is_written_again_from_the_excerpt(ask):
    answer, seen = ask("How long do refunds take?", confidence=0.3, whole=SHORT)
    assert (answer.text, answer.sources) == (SHORT, [BILLING])
    assert "We accept cards" not in seen[-1]


def test_without_an_excerpt_an_open_question_is_answered_from_whole_passages(ask):
    answer, seen = ask("How long do refunds take?", copied="", whole=SHORT)
    assert INSTRUCTION in seen[-1]
    assert (answer.text, answer.sources) == (SHORT, [OTHER, BILLING])


@pytest.mark.parametrize(
    ("question", "whole", "yes"),
    [
        ("How long do refunds take?", "That depends on the way you paid.", 0.9),
        ("Who is your bank?", "We accept cards.", 0.1),
        ("Are refunds quick?", "No, they take 14 days.", 0.9),
    ],
)
def test_a_supported_sentence_that_is_no_answer_is_declined(ask, question, whole, yes):
    assert ask(question, copied="", whole=whole, yes=yes)[0].declined


@pytest.mark.parametrize(
    "fault",
    [
        {"copied": "Refunds take 4 days."},
        {"copied": "Refunds take 1"},
        {"copied": ""},
        {"yes": 0.1},
        {"confidence": 0.3},
    ],
)
def test_an_invented_irrelevant_or_unsupported_one_is_declined(ask, fault):
    answer, _ = ask("Are refunds quick?", **fault)
    assert (answer.declined, answer.searches) == (True, 1)


def test_a_follow_up_is_asked_in_full_and_the_system_message_stays(ask):
    roles = ["system", "user", "assistant", "user"]
    texts = ["Be polite.", "Are refunds quick?", "They are.", "And by wire?"]
    _, seen = ask([{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)])
    assert "Question: Are refunds by wire quick?\n" in seen[-1]
    assert "Be polite." in seen[-1]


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
