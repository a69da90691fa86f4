"""`AdaptiveRAG(grounded=True)`, and the queries of both modes, on scripted models."""

import pytest

from lovec import AdaptiveRAG, Answer, ConfidenceLM, InputError, Passage, Score, Settings, Span
from lovec.retrieval.grounded import DECLINE_MESSAGE, INSTRUCTION
from lovec.text.kinds import is_small_talk
from lovec.text.prompts import Prompter
from tests.fakes import ScriptedBackend, tagged

QUESTION = "How long do refunds take?"
REFUNDS = Passage("We accept cards. Refunds take 14 days.", metadata={"source": "billing.md"})
OTHER = Passage("The office is in Oslo.")
RIGHT, WRONG, REFUSAL = "Refunds take 14 days.", "Refunds take 3 days.", "I don't know."


class Retriever:
    def __init__(self, *results):
        self.results, self.queries = results, []

    def __call__(self, query):
        self.queries.append(query)
        return self.results[min(len(self.queries), len(self.results)) - 1]


class Quoted:
    """Sure of what a passage says to the letter, and doubtful of any other sentence's digits."""

    def score(self, claim):
        if any(claim.text in passage.text for passage in claim.passages):
            return 0.9
        return Score(0.1, [Span(i, i + 1, 0.1) for i, c in enumerate(claim.text) if c.isdigit()])


@pytest.fixture
def writing(tokenizer):
    def make(script, **options):
        backend = ScriptedBackend(script, tokenizer, **options)
        prompter = Prompter(Settings(trained=False, scorer="object:Quoted"), tokenizer)
        return ConfidenceLM(backend, prompter, "plain", scorer=Quoted())

    return make


async def test_it_searches_first_and_each_sentence_names_its_quote_and_file(writing):
    retriever = Retriever([OTHER, REFUNDS])
    rag = AdaptiveRAG(writing([RIGHT]), retriever, grounded=True)
    answer = rag.generate(QUESTION)
    assert (answer.text, answer.declined, retriever.queries) == (RIGHT, False, [QUESTION])
    assert (answer[0].evidence.quote, answer[0].evidence.passage.name) == (RIGHT, "billing.md")
    assert answer.searches == 1
    assert Answer.from_json(answer.to_json()).trace == answer.trace
    assert (await rag.agenerate(QUESTION)).to_dict() == answer.to_dict()


def test_the_instruction_follows_the_question_and_is_no_part_of_it(writing, monkeypatch):
    seen = []

    def score(_, claim):
        seen.append((claim.question, claim.view(lm.model).transcript().prompt))
        return 0.9

    monkeypatch.setattr(Quoted, "score", score)
    lm = writing([RIGHT])
    AdaptiveRAG(lm, Retriever([REFUNDS]), grounded=True).generate(QUESTION)
    ((question, prompt),) = seen
    assert question == QUESTION
    assert f"{REFUNDS.text}\n\nQuestion: {QUESTION}\n\n{INSTRUCTION}" in prompt


def test_a_model_with_a_probe_reads_tables_as_named_rows(tokenizer):
    table = (
        "Plans\n\n| Plan | Seats | Note |\n|---|--:|---|\n| Solo | 1 | |\n| Team | 10 | a \\| b |"
    )
    rows = "Plans\n\n- Plan: Solo; Seats: 1\n- Plan: Team; Seats: 10; Note: a \\| b"
    assert Prompter(Settings(trained=False, scorer="probe"), tokenizer).passage(table) == rows
    assert Prompter(Settings(), tokenizer).passage(table) == table


def test_an_unsupported_sentence_is_written_again_from_a_second_search(writing):
    lm = writing(lambda prompt: [RIGHT if RIGHT in prompt else WRONG])
    retriever = Retriever([OTHER], [REFUNDS])
    assert AdaptiveRAG(lm, retriever, grounded=True).generate(QUESTION).text == RIGHT
    assert retriever.queries[1] == f"{QUESTION} Refunds take days. {QUESTION}"


@pytest.mark.parametrize(
    "script",
    [[WRONG], [REFUSAL], [], [f"{WRONG} We accept cards."], [f"Sure! {WRONG}"], ["Hello!"]],
)
def test_without_a_supported_first_claim_it_declines(writing, script):
    rag = AdaptiveRAG(writing(script), Retriever([REFUNDS]), grounded=True, decline_message="No.")
    answer = rag.generate(QUESTION)
    assert (answer.text, answer.declined, answer[0].kind) == ("No.", True, "refusal")
    assert list(rag.stream(QUESTION)) == answer
    assert Answer.from_json(answer.to_json()).declined
    assert answer.filter(0.5).declined


def test_with_nothing_found_it_declines_without_asking_the_model(writing):
    lm = writing([RIGHT])
    assert AdaptiveRAG(lm, Retriever([]), grounded=True).generate(QUESTION).text == DECLINE_MESSAGE
    assert not lm.backend.seen


def test_a_lead_in_stays_and_a_later_unsupported_sentence_goes(writing):
    lm = writing([f"Sure! {RIGHT} Cheques are fine too. We accept cards."])
    answer = AdaptiveRAG(lm, Retriever([REFUNDS]), grounded=True).generate(QUESTION)
    assert answer.text == f"Sure! {RIGHT} We accept cards."
    assert [step.kept for step in answer.trace] == [False, True, True, False, True]


def test_given_passages_need_no_retriever(writing):
    rag = AdaptiveRAG(writing([RIGHT]), None, grounded=True)
    assert rag.generate(QUESTION, context=[REFUNDS]).text == RIGHT


async def test_a_fallback_answers_in_place_of_a_decline(writing, scripted):
    fallback = scripted(tagged((RIGHT, 8)))
    rag = AdaptiveRAG(writing([WRONG]), Retriever([REFUNDS]), grounded=True, fallback=fallback)
    for answer in (rag.generate(QUESTION, stop="!"), await rag.agenerate(QUESTION)):
        assert (answer.text, answer.declined, answer.handed_over) == (RIGHT, False, True)
        assert (answer[0].confidence, answer.sources) == (0.8, [REFUNDS])


def test_small_talk_gets_no_search_and_no_claims(writing):
    retriever = Retriever([REFUNDS])
    rag = AdaptiveRAG(writing([f"Hello! How can I help? {WRONG}"]), retriever, grounded=True)
    answer = rag.generate("Hi!")
    assert (answer.text, answer.declined, retriever.queries) == (
        "Hello! How can I help?",
        False,
        [],
    )


def test_a_refusal_starts_a_search_and_stays_out_of_the_query(scripted):
    lm = scripted(lambda prompt: tagged((RIGHT, 9) if RIGHT in prompt else (REFUSAL, 9)))
    retriever = Retriever([REFUNDS])
    assert AdaptiveRAG(lm, retriever).generate(QUESTION).text == RIGHT
    assert retriever.queries == [QUESTION]


def test_a_greeting_starts_no_search_however_low_its_score(scripted):
    answer = AdaptiveRAG(scripted(tagged(("Hello!", 1))), Retriever([REFUNDS])).generate("Hi")
    assert (answer.searches, answer[0].kind) == (0, "no_claim")


def chat(follow_up):
    turns = [("user", QUESTION), ("assistant", RIGHT), ("user", follow_up)]
    return [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize(
    ("follow_up", "reworded", "query"),
    [
        (
            "And by cheque?",
            "How long do refunds by cheque take?",
            "How long do refunds by cheque take?",
        ),
        ("And by cheque?", "They take a week.", f"{QUESTION} And by cheque?"),
        ("And by cheque?", "And by cheque?", f"{QUESTION} And by cheque?"),
        ("Where is your main office?", "Whatever.", "Where is your main office?"),
    ],
)
def test_a_follow_up_stands_alone_in_the_query(writing, follow_up, reworded, query):
    lm = writing(lambda prompt: [reworded if "a full question" in prompt else RIGHT])
    retriever = Retriever([REFUNDS])
    AdaptiveRAG(lm, retriever, grounded=True).generate(chat(follow_up))
    assert retriever.queries == [query]


def test_a_model_with_tags_gets_the_earlier_question_in_front(scripted):
    retriever = Retriever([REFUNDS])
    AdaptiveRAG(scripted(tagged((WRONG, 1))), retriever).generate(chat("And by cheque?"))
    assert retriever.queries[0].startswith(f"{QUESTION} And by cheque?")


@pytest.mark.parametrize(
    "options", [{"decline_message": " "}, {"decline_message": 3}, {"fallback": "gpt"}]
)
def test_bad_arguments_are_named(scripted, options):
    with pytest.raises(InputError, match=next(iter(options))):
        AdaptiveRAG(scripted([]), None, grounded=True, **options)


def test_a_greeting_before_a_question_is_no_small_talk():
    assert all(map(is_small_talk, ["Hi!", "Thanks, that helps.", "good morning :)", "ok, bye"]))
    assert not any(map(is_small_talk, ["Hi, how long do refunds take?", "High limits?", "Help"]))


@pytest.mark.parametrize(
    "guess",
    ["The documents don't mention fees, but it is usually $25.", "Here are steps that cost $500:"],
)
def test_a_guess_that_opens_like_a_refusal_or_a_lead_in_is_left_out(writing, guess):
    rag = AdaptiveRAG(writing([RIGHT, f" {guess}"]), Retriever([REFUNDS]), grounded=True)
    assert rag.generate(QUESTION).text == RIGHT


def test_small_talk_shows_no_unchecked_claim_and_an_accepted_offer_is_searched(writing):
    retriever = Retriever([REFUNDS])
    rag = AdaptiveRAG(writing([WRONG]), retriever, grounded=True)
    chat = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": "Shall I say?"}]
    thanked = rag.generate([*chat, {"role": "user", "content": "Thanks!"}])
    assert (thanked.text, thanked.declined, retriever.queries) == ("I'm here to help.", False, [])
    assert rag.generate([*chat, {"role": "user", "content": "OK"}]).declined
    assert retriever.queries
