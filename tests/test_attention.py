"""Narrowing a search's results to those that a local writer attends to."""

from contextlib import closing

import numpy as np
import pytest

from lovec import AdaptiveRAG, ConfidenceLM, Passage, runtime
from lovec.checkpoints.checkpoint import RETRIEVAL_FILE
from lovec.generation.draft import Draft
from lovec.retrieval import attention
from lovec.retrieval.heads import save_weights
from lovec.text.prompts import to_messages
from tests.rag_fakes import OTHER, QUESTION, REFUNDS, REFUSAL, RIGHT, Retriever, plain_lm
from tests.tiny_probe import WIDTH, save_tiny, with_probe

FOUND = (OTHER, Passage("Tea is free."), Passage("Dogs may visit."), REFUNDS)


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    """A model that attends to all tokens alike."""
    folder = tmp_path_factory.mktemp("probe")
    with_probe(save_tiny(tmp_path_factory.mktemp("base")), folder)
    save_weights({attention.ATTENTION: np.zeros((2, 8, WIDTH), "f2")}, folder / RETRIEVAL_FILE)
    with closing(ConfidenceLM.from_pretrained(folder, backend="transformers")) as lm:
        yield lm


def shares_of(writer, scorer, found, guess=""):
    draft = Draft(writer.model, scorer, to_messages(QUESTION))
    return runtime.run(attention.attention_shares(draft, found, 2000, guess))


@pytest.mark.parametrize("guess", ["", "In </s> days.", f"\n\n{attention._CUE}"])
def test_even_attention_gives_shares_by_the_root_of_each_passages_length(even, guess):
    texts = ["xy" * 5, "</s> stays text", "| a | b |\n|---|---|\n| 1 | 2 |", "xy" * 40]
    prompter = even.prompter
    sizes = [prompter.count_tokens(prompter.escape(prompter.passage(text))) for text in texts]
    shares = shares_of(even, even.scorer, tuple(map(Passage, texts)), guess)
    assert next(iter(shares)).text == texts[-1]
    expected = np.sqrt(sizes) / np.sqrt(sizes).sum()
    assert [shares[Passage(text)] for text in texts] == pytest.approx(expected)


@pytest.mark.parametrize(("words", "best"), [(0, "ab"), (1, "zz"), (9000, "ab")])
def test_a_guess_that_fits_the_window_votes_for_its_source(even, monkeypatch, words, best):
    async def read_end(model, text, count):
        tokens = model.prompter.tokenizer.tokenize(text)
        return np.array([[[3.0 * ("z" in token)]] for token in tokens])

    monkeypatch.setattr(attention, "read_end", read_end)
    monkeypatch.setattr(attention, "head_matrices", lambda draft: np.ones((2, 1, 1)))
    found = (Passage("ab " * 3), Passage("zz"))
    assert next(iter(shares_of(even, even.scorer, found, "zz" * words))).text.startswith(best)


def test_another_writer_has_no_shares_and_a_lone_passage_has_all(even, tokenizer):
    assert shares_of(plain_lm([RIGHT], tokenizer), even.scorer, FOUND) == {}
    assert shares_of(even, even.scorer, (REFUNDS,)) == {REFUNDS: 1}


@pytest.fixture
def attend(monkeypatch):
    def give(*shares):
        async def last_first(draft, found, *_):
            return dict(zip(found[::-1], shares, strict=True))

        monkeypatch.setattr(attention, "attention_shares", last_first)

    return give


@pytest.mark.parametrize(
    ("shares", "count"),
    [((0.8, 0.1, 0.1, 0.0), 1), ((0.5, 0.3, 0.1, 0.1), 2), ((0.25, 0.25, 0.25, 0.25), 3)],
)
def test_the_writer_gets_the_passages_that_stand_out(tokenizer, attend, shares, count):
    attend(*shares)
    rag = AdaptiveRAG(plain_lm([RIGHT], tokenizer), Retriever(FOUND), grounded=True)
    (statement,) = rag.generate(QUESTION, context="Given.")
    assert statement.sources == (Passage("Given."), *FOUND[::-1][:count])


def test_a_decline_and_an_outside_writer_get_all_that_was_found(tokenizer, attend):
    attend(0.7, 0.1, 0.1, 0.1)
    rag = AdaptiveRAG(plain_lm([REFUSAL], tokenizer), Retriever(FOUND), grounded=True)
    assert rag.generate(QUESTION).nearest == list(FOUND[::-1])
    assert rag.look_up(QUESTION).passages == FOUND


GUESS = "Reimbursement takes some days."


@pytest.fixture
def search_twice(tokenizer, monkeypatch, verdicts):
    """Answer with a retriever that finds the refunds only by the writer's guess."""
    queries = []

    async def refunds_first(draft, found, budget, guess):
        assert bool(guess) == (GUESS in queries)
        ranked = sorted(found, key=lambda passage: passage != REFUNDS)
        return {passage: 0.9 * 0.1**place for place, passage in enumerate(ranked)}

    monkeypatch.setattr(attention, "attention_shares", refunds_first)
    monkeypatch.setattr(attention, "head_matrices", lambda draft: np.zeros(0))
    verdicts["answers"] = lambda claim: 0.99 if RIGHT in claim.passages[-1].text else 0.1

    def generate(first=FOUND[:3], again=(FOUND[1], REFUNDS), guess=GUESS, context=None, **options):
        lm = plain_lm(lambda prompt: guess if "A manual has" in prompt else RIGHT, tokenizer)

        def retriever(query, *, earlier):
            queries.append(query)
            return again if (query, earlier) == (GUESS, QUESTION) else first

        rag = AdaptiveRAG(lm, retriever, **{"grounded": True, "search_first": True, **options})
        return rag.generate(QUESTION, context=context)

    return generate


def searches_of(answer):
    return {step.query: step.passages for step in answer.trace if step.query}


@pytest.mark.parametrize("first", [FOUND[:3], ()])
def test_a_guessed_answer_finds_what_the_question_does_not(search_twice, first):
    answer = search_twice(first, context="Given.")
    assert searches_of(answer) == {QUESTION: (), GUESS: (REFUNDS,)}
    assert (answer.text, answer[0].sources) == (RIGHT, (Passage("Given."), REFUNDS))


@pytest.mark.parametrize("case", [{"grounded": False}, {"max_searches": 1}, {"guess": ""}])
def test_one_search_is_all_if_no_other_is_wanted_or_can_be_made(search_twice, case):
    assert search_twice(**case).searches == 1


def test_a_passage_that_both_searches_find_is_read_once_at_its_best_place(search_twice):
    answer = search_twice(again=[Passage(FOUND[2].text, id="new", score=3.0)])
    assert [p.text for p in answer.nearest] == [p.text for p in (OTHER, FOUND[2], FOUND[1])]
    assert searches_of(answer) == {QUESTION: (OTHER,), GUESS: ()}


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
