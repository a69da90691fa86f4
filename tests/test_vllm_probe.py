"""A probe on vLLM, through the plugin, against the same one on transformers: `make test-vllm`."""

import os

import numpy as np
import pytest

from lovec import runtime
from lovec.backends.base import Transcript
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.loading.engines import load
from lovec.types.decoding import Decoding

ENGINES = os.getenv("LOVEC_TEST_ENGINES", "").split(",")
pytestmark = [
    pytest.mark.skipif("vllm" not in ENGINES, reason="needs vLLM"),
    pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning"),
]

TOKENS = tuple(range(10, 310))


@pytest.fixture(scope="module")
def backends(make_tiny, few_tokens):
    """A tiny SmolLM3 on vLLM and on transformers. vLLM reads `TOKENS` in several parts."""
    sizes = {"hidden_size": 256, "head_dim": 64, "num_hidden_layers": 5, "initializer_range": 0.05}
    ends = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    saved = make_tiny("smollm3", few_tokens, no_rope_layer_interval=2, **sizes, **ends)
    checkpoint, options = Checkpoint.find(saved), {"layers": (3, 1), "dtype": "float32"}
    small = {"enforce_eager": True, "max_num_batched_tokens": 128, "max_num_seqs": 8}
    vllm, _ = load(checkpoint, "vllm", options | small)
    yield vllm, load(checkpoint, "transformers", options)[0]
    runtime.run(vllm.close())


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
