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
