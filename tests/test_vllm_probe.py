"""A probe on vLLM, through the plugin, against the same one on transformers: `make test-vllm`."""

import os
from contextlib import closing

import numpy as np
import pytest

from lovec import ConfidenceLM, runtime
from lovec.backends.base import Transcript
from lovec.types.decoding import Decoding
from tests.tiny_probe import SENTENCES, save_tiny, with_probe

ENGINES = os.getenv("LOVEC_TEST_ENGINES", "").split(",")
pytestmark = [
    pytest.mark.skipif("vllm" not in ENGINES, reason="needs vLLM"),
    pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning"),
]

TOKENS = tuple(10 + place % 200 for place in range(300))
SMALL = {
    "enforce_eager": True,
    "max_num_batched_tokens": 128,
    "max_num_seqs": 8,
    "dtype": "float32",
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def models(base, tmp_path_factory):
    """A tiny SmolLM3 and its probe on vLLM and on transformers. vLLM reads `TOKENS` in parts."""
    folder = with_probe(base, tmp_path_factory.mktemp("probe"))
    vllm = ConfidenceLM.from_pretrained(folder, backend="vllm", **SMALL)
    yield vllm, ConfidenceLM.from_pretrained(folder, backend="transformers", dtype="float32")
    vllm.close()


@pytest.fixture
def backends(models):
    return [lm.backend for lm in models]


def test_a_probe_that_was_fitted_in_four_bits_gets_the_same_weights(base, tmp_path):
    def states(backend, **options):
        with closing(ConfidenceLM.from_pretrained(tmp_path, backend=backend, **options)) as lm:
            return runtime.run(lm.backend.session().states(TOKENS, 0))

    with_probe(base, tmp_path, four_bit=True)
    expected = states("4bit")
    error = np.linalg.norm(states("vllm", writes=False, **SMALL) - expected)
    assert error < np.linalg.norm(states("transformers") - expected) / 4


def test_a_probe_scores_given_and_written_sentences_as_on_transformers(models):
    def answers(lm):
        context = ["Cats purr when they are content. " * 8]
        tagged = lm.tag_batch(["Cats?", "Dogs?"], [SENTENCES] * 2, contexts=[context, None])
        return [s for answer in (*tagged, lm.generate("Cats?", max_new_tokens=8)) for s in answer]

    found, expected = map(answers, models)
    assert [s.text for s in found] == [s.text for s in expected]
    scores = [s.confidence for s in expected]
    assert np.ptp(scores) > 0.1
    assert [s.confidence for s in found] == pytest.approx(scores, abs=0.005)


def test_states_are_those_of_transformers_whatever_is_cached(backends):
    for end, start in [(200, 0), (300, 280), (300, 280), (300, 100), (300, 300)]:
        found, expected = (runtime.run(b.session().states(TOKENS[:end], start)) for b in backends)
        assert found.shape == expected.shape == (end - start, 2, 256)
        np.testing.assert_allclose(found, expected, atol=0.01)


def test_it_writes_beside_reading_and_gives_log_probabilities(backends):
    async def write(backend):
        session, decoding = backend.session(), Decoding(max_new_tokens=6)
        chunks = [chunk async for chunk in session.continue_text(Transcript([], "Cats"), decoding)]
        least = min(chunk.logprob or 0 for chunk in chunks)
        return [least, *await session.token_logprobs(TOKENS[:20], 5)]

    found, expected = runtime.run_all(map(write, backends))
    assert found == pytest.approx(expected, abs=0.01)
    assert backends[0].context_window == 2048
