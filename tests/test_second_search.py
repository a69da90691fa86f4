"""A grounded answer's search for the writer's guess at the answer."""

import numpy as np
import pytest

from lovec import AdaptiveRAG, ConfidenceLM, Passage
from lovec.retrieval import attention
from tests.fakes import tagged
from tests.rag_fakes import OTHER, QUESTION, REFUNDS, RIGHT, Quoted, Retriever, plain_lm

FOUND = (OTHER, Passage("Tea is free."), Passage("Dogs may visit."), REFUNDS)
GUESS = "Reimbursement takes some days."


@pytest.fixture
def search_twice(tokenizer, verdicts):
    """Answer with a retriever that finds the refunds only by the writer's guess."""
    verdicts["answers"] = lambda claim: any(RIGHT in passage.text for passage in claim.passages)

    def generate(first=FOUND[:3], again=(FOUND[1], REFUNDS), guess=GUESS, context=None, **options):
        def retriever(query, *, earlier):
            return again if (query, earlier) == (GUESS, QUESTION) else first

        lm = plain_lm([RIGHT], tokenizer, guess=guess)
        rag = AdaptiveRAG(lm, retriever, **{"grounded": True, "search_first": True, **options})
        return rag.generate(QUESTION, context=context)

    return generate


def searches_of(answer):
    return {step.query: step.passages for step in answer.trace if step.query}


@pytest.mark.parametrize("first", [FOUND[:3], ()])
def test_a_guessed_answer_finds_what_the_question_does_not(search_twice, first):
    answer = search_twice(first, again=[REFUNDS], context="Given.")
    assert searches_of(answer) == {QUESTION: first, GUESS: (REFUNDS,)}
    assert (answer.text, set(answer.sources)) == (RIGHT, {Passage("Given."), *first, REFUNDS})


def test_a_writer_that_ranks_the_results_reads_the_guess_too(search_twice, monkeypatch):
    async def refunds_first(draft, found, budget, guess):
        assert guess == GUESS
        return {passage: 0.9 if passage == REFUNDS else 0.01 for passage in found}

    monkeypatch.setattr(attention, "attention_shares", refunds_first)
    assert searches_of(search_twice()) == {QUESTION: (), GUESS: (REFUNDS,)}


@pytest.mark.parametrize("case", [{"grounded": False}, {"max_searches": 1}, {"guess": ""}])
def test_one_search_is_all_if_no_other_is_wanted_or_can_be_made(search_twice, case):
    assert search_twice(**case).searches == 1


def test_a_passage_that_both_searches_find_is_read_once_at_its_best_place(search_twice):
    answer = search_twice(again=[Passage(FOUND[2].text, id="new", score=3.0)])
    assert [p.text for p in answer.nearest] == [p.text for p in (OTHER, FOUND[2], FOUND[1])]
    assert searches_of(answer) == {QUESTION: tuple(answer.nearest), GUESS: ()}


def test_passages_that_differ_in_their_metadata_alone_all_stay(search_twice):
    years = [Passage("Tea is free.", metadata={"year": year}) for year in (2023, 2024)]
    assert search_twice(years[:1], again=years[1:]).nearest == years


@pytest.mark.parametrize("files", ["aa", "ab"])
def test_both_searches_may_give_a_passage_with_an_array(search_twice, files):
    first, again = ([Passage(RIGHT, metadata={"vector": np.ones(3), "source": f})] for f in files)
    assert search_twice(first, again).text == RIGHT


def test_long_results_for_the_guess_take_no_room_from_the_questions(search_twice):
    again = [Passage("Cats may not."), Passage("Tea. " * 2000), REFUNDS]
    assert search_twice(again=again).text == RIGHT
    assert search_twice(again=again[:2]).nearest == [OTHER, again[0], *FOUND[1:3]]


def test_a_long_best_result_for_the_guess_leaves_room_for_the_questions_second(search_twice):
    assert search_twice([OTHER, REFUNDS], [Passage("Tea. " * 2000)]).text == RIGHT


def test_the_best_result_for_the_guess_is_cut_to_fit(search_twice):
    (statement,) = search_twice((), [Passage(RIGHT + " Tea." * 2000)])
    assert (statement.text, statement.sources[0].metadata) == (RIGHT, {"lovec_truncated": True})


@pytest.mark.parametrize(("count", "read"), [(2, 4), (6, 6), (10, 10)])
def test_the_searches_take_turns_up_to_a_limit(search_twice, count, read):
    first, again = ([Passage(f"{name} {n}.") for n in range(count)] for name in "AB")
    in_turns = [passage for pair in zip(first, again, strict=True) for passage in pair]
    assert search_twice(first, again).nearest == in_turns[:read]


def test_a_second_search_that_fails_loses_no_answer(search_twice):
    with pytest.warns(RuntimeWarning, match="The retriever failed"):
        answer = search_twice(FOUND, again=(1 / 0 for _ in "x"))
    assert (answer.text, answer.searches) == (RIGHT, 2)


def test_the_guess_counts_in_the_usage(search_twice, tokenizer):
    answer = search_twice(again=[])
    assert answer.usage.output_tokens == len(tokenizer.tokenize(GUESS))


def test_a_guess_that_runs_on_is_cut(tokenizer):
    lm = plain_lm([RIGHT], tokenizer, guess="Reimbursement. " * 60, continues_answers=False)
    AdaptiveRAG(lm, retriever := Retriever([REFUNDS]), grounded=True).generate(QUESTION)
    assert retriever.queries == [QUESTION, "Reimbursement. " * 40]


def test_a_model_that_writes_tags_is_asked_for_no_guess(scripted):
    rag = AdaptiveRAG(scripted(tagged((RIGHT, 9))), Retriever([REFUNDS]), grounded=True)
    assert rag.generate(QUESTION).searches == 1


@pytest.fixture
def server(serve):
    return serve([RIGHT], owner="hosted")


def ask(server, prompt=QUESTION, **arguments):
    lm = ConfidenceLM.from_server(server.url, "any", scorer=Quoted(), api="chat")
    return AdaptiveRAG(lm, Retriever([REFUNDS]), grounded=True).generate(prompt, **arguments)


def test_each_request_has_the_callers_limit_and_fields_and_counts_in_the_usage(server):
    turns = [("user", "Hi."), ("assistant", "Hello."), ("user", QUESTION)]
    chat = [{"role": role, "content": content} for role, content in turns]
    answer = ask(server, chat, max_new_tokens=20, extra_body={"store": False, "stop": ["\n"]})
    sent = [(body["store"], body["max_tokens"], "stop" in body) for body in server.bodies]
    assert sent == [(False, 20, False), (False, 20, False), (False, 20, True)]
    assert answer.usage.input_tokens == 3 * 7


def test_a_guess_that_the_server_refuses_loses_no_answer(server):
    server.fault = lambda handler, _: len(server.bodies) == 1 and handler.refuse(400, "Filtered.")
    with pytest.warns(RuntimeWarning, match="Filtered"):
        answer = ask(server)
    assert (answer.text, answer.searches) == (RIGHT, 1)
