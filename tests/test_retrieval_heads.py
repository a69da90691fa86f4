"""The fitted retrieval heads: the real encoder's, a probe's own, and their file."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from lovec import AdaptiveRAG, ModelLoadError, Passage, runtime
from lovec.cache import Cache
from lovec.checkpoints.checkpoint import RETRIEVAL_FILE, Checkpoint
from lovec.fitting.retrieval import fit_retrieval
from lovec.fitting.states import open_reader
from lovec.retrieval.heads import load_weights, save_weights, weigh
from lovec.scorers import Claim
from lovec.scorers.running import CalibratedScorer
from lovec.text.prompts import to_messages
from tests.helpers import ROOT
from tests.rag_fakes import OTHER, QUESTION, REFUNDS, RIGHT, Quoted, Retriever, plain_lm

pytestmark = pytest.mark.real_heads


def chances(scorer, question, *names, passages=()):
    return runtime.run(weigh(scorer, Claim("", to_messages(question), passages), *names))


@pytest.mark.parametrize(
    ("question", "searches"),
    [
        ("How many days of leave can I carry over at our company?", True),
        ("Wie beantrage ich bei uns einen Parkplatz?", True),
        ("Why is the sky blue?", False),
        ("Write a limerick about a cat.", False),
        ("thanks, that helps!", False),
    ],
)
def test_a_chat_api_is_asked_nothing_to_decide(tokenizer, question, searches):
    lm = plain_lm([RIGHT], tokenizer, continues_answers=False)
    found = AdaptiveRAG(lm, Retriever([REFUNDS])).look_up(question)
    assert (bool(found.passages), lm.backend.seen) == (searches, [])


@pytest.mark.parametrize(
    ("question", "declined"),
    [(QUESTION, False), ("¿Cuánto tardan los reembolsos?", False), ("Who is the founder?", True)],
)
def test_a_supported_sentence_does_not_vouch_for_itself(tokenizer, question, declined):
    rag = AdaptiveRAG(plain_lm([RIGHT], tokenizer), Retriever([OTHER, REFUNDS]), grounded=True)
    assert rag.generate(question).declined == declined


def test_a_translated_sentence_gets_the_quote_that_it_translates(tokenizer):
    class Sure:
        def score(self, claim):
            return 0.9

    lm = plain_lm(["Los reembolsos tardan dos semanas."], tokenizer, Sure())
    rag = AdaptiveRAG(lm, Retriever([OTHER, REFUNDS]), grounded=True)
    (statement,) = rag.generate("¿Cuánto tardan los reembolsos?")
    assert (statement.evidence.quote, statement.evidence.passage) == (RIGHT, REFUNDS)


def test_the_end_of_a_long_passage_is_read():
    filler = "The office is in Oslo, beside the harbour. " * 48
    without, with_answer = (
        chances(Quoted(), QUESTION, "answers", passages=(Passage(filler + end),))[0]
        for end in ("", RIGHT)
    )
    assert without < 0.5 < with_answer


def test_a_probe_uses_its_own_heads_and_the_encoder_for_those_that_it_lacks(tiny, tmp_path):
    scorer, both = Quoted(), ("needs_search", "small_talk")
    by_encoder = chances(scorer, QUESTION, *both)
    with open_reader(Checkpoint.find(tiny), Cache(False), backend="transformers") as reader:
        scorer.model, scorer.folder = reader, tmp_path
        assert chances(scorer, QUESTION, *both) == by_encoder
        fit_retrieval(reader, tmp_path, 0, progress=False)
        own = chances(scorer, QUESTION, *both)
        assert by_encoder != own == chances(CalibratedScorer(scorer, None), QUESTION, *both)
        assert chances(scorer, QUESTION, "answers", passages=(REFUNDS,))[0] > 0.5

        save_weights(dict.fromkeys(both, np.ones(3, np.float32)), tmp_path / RETRIEVAL_FILE)
        with pytest.raises(ModelLoadError, match="another model"):
            chances(scorer, QUESTION, *both)


def test_version_1_opens():
    weights = load_weights(ROOT / "tests/fixtures/retrieval-v1.safetensors")
    assert {name: w.tolist() for name, w in weights.items()} == {"answers": [0.5, -1.0, 2.0]}


@pytest.mark.parametrize(("version", "value", "cause"), [(2, 1, "newer"), (1, np.nan, "damaged")])
def test_a_newer_or_damaged_file_is_refused(tmp_path, version, value, cause):
    header = {"lovec": json.dumps({"format_version": version})}
    save_file({"answers": np.full(3, value, np.float32)}, file := tmp_path / RETRIEVAL_FILE, header)
    with pytest.raises(ModelLoadError, match=cause):
        load_weights(file)
