"""When `AdaptiveRAG` searches for a writer without tags, given what the heads say."""

from functools import partial

import pytest

from lovec import AdaptiveRAG, Answer, Score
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

MYTH, FACT = "We accept cheques.", "We accept cards."


class Credulous(Quoted):
    """Without passages, it believes all that has no digit."""

    def score(self, claim):
        believes = not claim.passages and claim.text not in (WRONG, REFUSAL)
        return Score(0.9) if believes else super().score(claim)


@pytest.fixture
def writing(tokenizer):
    return partial(plain_lm, tokenizer=tokenizer, scorer=Credulous())


def learns(before, after):
    return lambda prompt: [after if REFUNDS.text in prompt else before]


def broken(query):
    raise OSError("index is down")


@pytest.mark.parametrize(("need", "text", "searches"), [(0.9, RIGHT, 1), (0.1, MYTH, 0)])
def test_it_decides_before_the_first_word_and_says_why(writing, verdicts, need, text, searches):
    verdicts["needs_search"] = need
    lm = writing(learns(MYTH, RIGHT))
    answer = AdaptiveRAG(lm, Retriever([REFUNDS])).generate(QUESTION)
    assert (answer.text, answer.searches, len(lm.backend.seen)) == (text, searches, 1)
    assert f"needs a search is {need:.2f}" in answer.trace[0].reason
    assert all(step.reason for step in answer.trace)
    assert Answer.from_json(answer.to_json()).trace == answer.trace


@pytest.mark.parametrize("wanted", [True, False])
def test_search_first_overrules_the_head(writing, verdicts, wanted):
    verdicts["needs_search"] = not wanted
    rag = AdaptiveRAG(writing([FACT]), Retriever([REFUNDS]), search_first=wanted)
    assert rag.generate(QUESTION).searches == wanted


def test_a_model_with_tags_goes_by_them_alone(scripted, verdicts):
    verdicts.clear()
    rag = AdaptiveRAG(scripted(tagged((MYTH, 9), (WRONG, 1))), Retriever([REFUNDS]))
    assert [step.draft.text for step in rag.generate(QUESTION).trace if step.query] == [WRONG]


@pytest.mark.parametrize(("first", "words"), [(WRONG, WRONG.replace("3 ", "")), (REFUSAL, "")])
def test_an_unsure_sentence_is_the_second_line(writing, first, words):
    retriever = Retriever([REFUNDS])
    assert AdaptiveRAG(writing(learns(first, RIGHT)), retriever).generate(QUESTION).text == RIGHT
    assert retriever.queries == [f"{QUESTION} {words} {QUESTION}" if words else QUESTION]


def test_a_confident_mistake_is_written_again_once_passages_arrive(writing):
    lm = writing(learns(f"{MYTH} {WRONG}", f"{FACT} {RIGHT}"))
    answer = AdaptiveRAG(lm, Retriever([REFUNDS])).generate(QUESTION)
    assert (answer.text, answer.searches) == (f"{FACT} {RIGHT}", 1)
    assert [answer.text[s.start : s.end] for s in answer] == [FACT, RIGHT]


def test_a_stream_has_shown_that_mistake_so_its_answer_marks_it(writing):
    lm = writing(learns(f"{MYTH} {WRONG}", f"{MYTH} {RIGHT}"))
    stream = AdaptiveRAG(lm, Retriever([REFUNDS])).stream(QUESTION)
    assert [(s.text, s.confidence) for s in stream] == [(MYTH, 0.9), (RIGHT, 0.9)]
    assert [(s.text, s.confidence) for s in stream.answer] == [(MYTH, 0.1), (RIGHT, 0.9)]


def test_passages_beside_the_point_condemn_nothing_and_end_the_searching(writing, verdicts):
    verdicts["answers"] = 0.1
    lm = writing([f"{FACT} {WRONG} {WRONG} {FACT}"])
    answer = AdaptiveRAG(lm, Retriever([OTHER])).generate(QUESTION)
    assert [s.confidence for s in answer] == [0.9, 0.1, 0.1, 0.9]
    assert (answer.searches, answer.sources) == (1, [])


@pytest.mark.parametrize("found", [[], [REFUNDS]])
def test_a_needed_search_that_finds_no_answer_leaves_it_unsure(writing, verdicts, found):
    verdicts.update(needs_search=0.9, answers=0.1)
    answer = AdaptiveRAG(writing([FACT]), Retriever(found)).generate(QUESTION)
    assert ([s.confidence for s in answer], answer.searches) == ([0.3], 1)


def test_so_does_one_that_fails(writing, verdicts):
    verdicts["needs_search"] = 0.9
    with pytest.warns(RuntimeWarning, match="index is down"):
        answer = AdaptiveRAG(writing([f"{FACT} {WRONG}"]), broken).generate(QUESTION)
    assert ([s.confidence for s in answer], answer.searches) == ([0.3, 0.1], 1)
    assert "index is down" in answer.trace[0].reason


def test_a_failed_retriever_is_not_called_again_for_a_model_with_tags(scripted):
    rag = AdaptiveRAG(scripted(tagged((MYTH, 9), (WRONG, 1))), broken, search_first=True)
    with pytest.warns(RuntimeWarning, match="index is down"):
        assert [s.confidence for s in rag.generate(QUESTION)] == [0.3, 0.1]


def test_small_talk_starts_no_search_however_low_its_score(writing, verdicts):
    verdicts["small_talk"] = 0.9
    assert AdaptiveRAG(writing([WRONG]), broken).generate("Hi").searches == 0


@pytest.mark.parametrize(
    ("need", "answers", "passages", "is_answered"),
    [(0.1, 0.1, (), True), (0.9, 0.9, (REFUNDS,), True), (0.9, 0.1, (REFUNDS,), False)],
)
async def test_look_up_writes_nothing(writing, verdicts, need, answers, passages, is_answered):
    verdicts.update(needs_search=need, answers=answers)
    rag = AdaptiveRAG(lm := writing([RIGHT]), Retriever([REFUNDS]))
    found = rag.look_up(QUESTION)
    assert (found.passages, found.is_answered, lm.backend.seen) == (passages, is_answered, [])
    assert await rag.alook_up(QUESTION) == found
