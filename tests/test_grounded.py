"""`AdaptiveRAG(grounded=True)`, and the queries of both modes, on scripted models and heads."""

from functools import partial

import pytest

from lovec import AdaptiveRAG, Answer, ConfidenceLM, FolderRetriever, InputError, Passage, Settings
from lovec.retrieval.instruction import IN_OWN_WORDS, INSTRUCTION
from lovec.retrieval.settings import DECLINE_MESSAGE
from lovec.text.prompts import Prompter
from tests.fakes import tagged
from tests.rag_fakes import (
    OTHER,
    QUESTION,
    REFUNDS,
    REFUSAL,
    RIGHT,
    WRONG,
    Quoted,
    Retriever,
    plain_lm,
)


@pytest.fixture
def writing(tokenizer):
    return partial(plain_lm, tokenizer=tokenizer)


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


def test_passages_that_do_not_answer_are_offered_and_nothing_is_written(writing, verdicts):
    verdicts["answers"] = 0.2
    lm = writing(["We accept cards."])
    answer = AdaptiveRAG(lm, Retriever([REFUNDS, OTHER]), grounded=True).generate("Any fees?")
    assert (answer.declined, answer.nearest, lm.backend.seen) == (True, [REFUNDS, OTHER], [])
    assert "0.20" in answer.trace[-1].reason


def test_it_declines_if_what_is_left_does_not_answer(writing, verdicts):
    verdicts["answers"] = lambda claim: any("Refunds" in p.text for p in claim.passages)
    lm = writing([f"We accept cards. {WRONG}"])
    assert AdaptiveRAG(lm, Retriever([REFUNDS]), grounded=True).generate(QUESTION).declined


def test_a_copy_of_the_wrong_passage_is_declined(writing, verdicts):
    verdicts["answers"] = lambda claim: any("Refunds" in p.text for p in claim.passages)
    rag = AdaptiveRAG(writing([OTHER.text]), Retriever([REFUNDS, OTHER]), grounded=True)
    assert rag.generate(QUESTION).declined


def test_a_short_answer_in_the_writers_own_words_is_not_weighed_again(writing, verdicts):
    verdicts["answers"] = lambda claim: REFUNDS in claim.passages
    rag = AdaptiveRAG(writing(["14 days."]), Retriever([REFUNDS]), grounded=True)
    assert rag.generate(QUESTION).text == "14 days."


@pytest.mark.parametrize(("chance", "declined"), [(0.6, True), (0.7, False)])
def test_the_whole_answer_is_weighed_against_the_passages(writing, verdicts, chance, declined):
    verdicts["answers"] = chance
    rag = AdaptiveRAG(writing([RIGHT]), Retriever([REFUNDS]), grounded=True)
    assert rag.generate(QUESTION).declined == declined


@pytest.mark.parametrize(("chance", "text"), [(0.9, DECLINE_MESSAGE), (0.95, RIGHT)])
def test_a_sentence_that_is_left_out_raises_the_bar_for_the_rest(writing, verdicts, chance, text):
    verdicts["answers"] = chance
    rag = AdaptiveRAG(writing([f"{RIGHT} {WRONG}"]), Retriever([REFUNDS]), grounded=True)
    assert rag.generate(QUESTION).text == text


@pytest.mark.parametrize(
    "echo", ["source: billing.md", "# Refunds", INSTRUCTION, f"Question: {QUESTION}"]
)
def test_a_model_that_copies_its_prompt_is_asked_for_its_own_words(writing, echo):
    passage = Passage(f"# Refunds\n{REFUNDS.text}", metadata=REFUNDS.metadata)
    lm = writing(lambda prompt: [RIGHT if IN_OWN_WORDS in prompt else f"{echo}\n{REFUNDS.text}"])
    answer = AdaptiveRAG(lm, Retriever([passage]), grounded=True).generate(QUESTION)
    assert (answer.text, len(lm.backend.seen)) == (RIGHT, 2)


class Credulous:
    def score(self, claim):
        return 1.0


@pytest.mark.parametrize(
    "question",
    [QUESTION, f"Question: {QUESTION}", f"I sent it.\nNothing came. {QUESTION}", "已退货。多久？"],
)
@pytest.mark.parametrize("echo", ["Question: {}", f"In short: {IN_OWN_WORDS}"])
def test_a_prompt_that_is_copied_again_is_not_shown(tokenizer, question, echo):
    lm = plain_lm([f"{echo.format(question)}\n{RIGHT}"], tokenizer, Credulous())
    assert AdaptiveRAG(lm, Retriever([REFUNDS]), grounded=True).generate(question).text == RIGHT


def test_an_answer_does_not_open_with_the_bare_question(tokenizer):
    lm = plain_lm([f"{QUESTION}\n\n{RIGHT}"], tokenizer, Credulous())
    assert AdaptiveRAG(lm, Retriever([REFUNDS]), grounded=True).generate(QUESTION).text == RIGHT


def test_a_sentence_that_ends_like_the_label_is_no_copy(tokenizer):
    text = f"Fill in the Security Question:\n{RIGHT}"
    lm = plain_lm([text], tokenizer, Credulous())
    assert AdaptiveRAG(lm, Retriever([REFUNDS]), grounded=True).generate(QUESTION).text == text


@pytest.mark.parametrize(
    ("question", "more"),
    [
        ("Wie lange dauert eine Erstattung?", " Write in German."),
        ("返金には何日かかりますか？", " Write in Japanese."),
        ("wipe pip cache", ""),
        ("SSO", ""),
    ],
)
def test_the_writer_is_told_the_name_of_another_language(writing, question, more):
    AdaptiveRAG(lm := writing([RIGHT]), Retriever([REFUNDS]), grounded=True).generate(question)
    assert f"{INSTRUCTION}{more}<" in lm.backend.seen[0]


def test_it_says_which_part_the_documents_lack(writing):
    rag = AdaptiveRAG(writing([f"{RIGHT} {REFUSAL}"]), Retriever([REFUNDS]), grounded=True)
    answer = rag.generate("How long do refunds take, and is there a fee?")
    assert [(s.text, s.kind) for s in answer] == [(RIGHT, "claim"), (REFUSAL, "refusal")]


def test_passages_that_differ_only_in_their_file_are_both_shown(writing):
    twins = [Passage(RIGHT, metadata={"source": name}) for name in ("acme.md", "zeta.md")]
    answer = AdaptiveRAG(writing([RIGHT]), Retriever(twins), grounded=True).generate(QUESTION)
    assert answer.sources == twins


@pytest.mark.parametrize(
    "script",
    [[WRONG], [REFUSAL], [], [f"Sure! {WRONG}"], ["Hello!"]],
)
def test_without_a_supported_claim_it_declines(writing, script):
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
    assert [step.kept for step in answer.trace if step.draft] == [True, True, False, True]


LISTS = "Staff get:\n\n* A laptop\n* 30 days off\n\nTemps get:\n\n* A laptop\n* `days = [3]`"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Staff get:\n- A laptop\n- 30 days off", "Staff get:\n- A laptop\n- 30 days off"),
        ("Temps get:\n- A laptop\n- 30 days off", "Temps get:\n- A laptop"),
        ("Staff get:\n- A laptop\n- 30 day", "Staff get:\n- A laptop"),
        ("Temps get:\n- A laptop\n- `days = [9]`", "Temps get:\n- A laptop"),
    ],
)
def test_a_doubted_item_stays_only_in_an_unbroken_copy(tokenizer, text, kept):
    lm = plain_lm([text], tokenizer).with_scorer(lambda claim: 0.1 if "day" in claim.text else 0.9)
    assert AdaptiveRAG(lm, Retriever([LISTS]), grounded=True).generate(QUESTION).text == kept


def test_a_long_procedure_keeps_all_its_steps_unless_a_limit_is_named(writing):
    steps = "\n".join(f"{number}. {RIGHT}" for number in range(1, 31))
    rag = AdaptiveRAG(writing([steps]), Retriever([steps]), grounded=True)
    assert rag.generate(QUESTION).text == steps
    assert rag.generate(QUESTION, max_new_tokens=256).truncated


def test_given_passages_need_no_retriever(writing):
    rag = AdaptiveRAG(writing([RIGHT]), None, grounded=True)
    assert rag.generate(QUESTION, context=[REFUNDS]).text == RIGHT


async def test_a_fallback_answers_in_place_of_a_decline(writing, scripted):
    fallback = scripted(tagged((RIGHT, 8)))
    rag = AdaptiveRAG(writing([WRONG]), Retriever([REFUNDS]), grounded=True, fallback=fallback)
    for answer in (rag.generate(QUESTION, stop="!"), await rag.agenerate(QUESTION)):
        assert (answer.text, answer.declined, answer.handed_over) == (RIGHT, False, True)
        assert (answer[0].confidence, answer.sources) == (0.8, [REFUNDS])


def test_small_talk_gets_no_search_and_no_claims(writing, verdicts):
    verdicts["small_talk"] = 0.9
    retriever = Retriever([REFUNDS])
    rag = AdaptiveRAG(writing([f"Hello! How can I help? {WRONG}"]), retriever, grounded=True)
    answer = rag.generate("Hi!")
    assert (answer.text, answer.declined, retriever.queries) == (
        "Hello! How can I help?",
        False,
        [],
    )


def test_small_talk_shows_no_unchecked_claim(writing, verdicts):
    verdicts["small_talk"] = 0.9
    thanked = AdaptiveRAG(writing([WRONG]), None, grounded=True).generate("Thanks!")
    assert (thanked.text, thanked.declined) == ("I'm here to help.", False)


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
        ("Y con cheque?", '"¿Cuánto tarda con cheque?"', "¿Cuánto tarda con cheque?"),
    ],
)
def test_a_follow_up_stands_alone_in_the_query(writing, follow_up, reworded, query):
    lm = writing(lambda prompt: [reworded if "a full question" in prompt else RIGHT])
    retriever = Retriever([REFUNDS])
    AdaptiveRAG(lm, retriever, grounded=True).generate(chat(follow_up))
    assert retriever.queries == [query]


def test_a_folder_weighs_the_earlier_question_and_the_writer_rewords_nothing(writing, tmp_path):
    (tmp_path / "billing.md").write_text(RIGHT)
    (tmp_path / "office.md").write_text(OTHER.text)
    rag = AdaptiveRAG(
        lm := writing([RIGHT]), FolderRetriever(tmp_path, embeddings=None), grounded=True
    )
    answer = rag.generate(chat("And by cheque?"))
    assert ([p.name for p in answer.sources], len(lm.backend.seen)) == (["billing.md"], 1)


def test_any_retriever_can_ask_for_the_earlier_question(writing):
    asked = []

    def search(query, *, earlier=""):
        asked.append((earlier, query))
        return [REFUNDS]

    AdaptiveRAG(writing([RIGHT]), search, grounded=True).generate(chat("And by cheque?"))
    assert asked == [(QUESTION, "And by cheque?")]


def test_a_subclass_of_the_folders_search_gets_the_query_alone(writing, tmp_path):
    class Best(FolderRetriever):
        def __call__(self, query):
            return super().__call__(query)[:1]

    (tmp_path / "billing.md").write_text(RIGHT)
    rag = AdaptiveRAG(writing([RIGHT]), Best(tmp_path, embeddings=None), grounded=True)
    assert rag.generate(chat("And by cheque?")).text == RIGHT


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


def test_an_answer_from_a_tool_stands_though_the_passages_do_not_answer(serve, verdicts):
    verdicts["answers"] = lambda claim: 0.1 if OTHER in claim.passages else 0.9
    lm = ConfidenceLM.from_server(
        serve(["It ships on Friday."], owner="hosted").url, "any", scorer=lambda claim: 0.9
    )
    call = {"id": "1", "type": "function", "function": {"name": "track", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "When does it ship?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": '{"ships": "Friday"}'},
    ]
    tools = [{"type": "function", "function": {"name": "track"}}]
    answer = AdaptiveRAG(lm, Retriever([OTHER]), grounded=True).generate(messages, tools=tools)
    assert answer.text == "It ships on Friday."
