"""A tiny random SmolLM3 on a GPU, against the same one on the CPU: `pytest -m cuda`.

Nothing is downloaded. To try these tests without a GPU, set LOVEC_TEST_DEVICE=cpu.
"""

import os

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from lovec import ConfidenceLM, ModelLoadError, Settings, runtime
from lovec.backends.local.four_bit import FourBitBackend
from lovec.backends.local.transformers import TransformersBackend
from tests.families import session_logprobs, stock_logprobs, tiny_model
from tests.tiny_probe import SENTENCES, save_tiny, with_probe

DEVICE = os.getenv("LOVEC_TEST_DEVICE", "cuda")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning"),
    *([needs_gpu] if DEVICE == "cuda" else []),
]

QUESTIONS = ["Cats?", "Tell me about dogs. " * 60, "And what of fish?"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def probed(base, tmp_path_factory):
    return with_probe(base, tmp_path_factory.mktemp("probed"), four_bit=True)


def load(folder, device, **options):
    lm = ConfidenceLM.from_pretrained(folder, backend="transformers", device=device, **options)
    assert lm.backend.scheduler.model.model.device.type == device
    return lm


def confidences(lm):
    answers = lm.tag_batch(QUESTIONS, [SENTENCES] * len(QUESTIONS))
    return [statement.confidence for answer in answers for statement in answer]


def test_it_writes_and_scores_a_batch_as_on_the_cpu(probed):
    found, expected = (
        load(probed, device).generate_batch(QUESTIONS, max_new_tokens=12)
        for device in (DEVICE, "cpu")
    )
    assert [answer.text for answer in found] == [answer.text for answer in expected]
    for one, other in zip(found, expected, strict=True):
        assert one[0].confidence == pytest.approx(other[0].confidence, abs=1e-3)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_a_probe_gets_the_states_that_it_gets_on_the_cpu(probed, dtype, error):
    lm, reference = load(probed, DEVICE, dtype=dtype), load(probed, "cpu")
    tokens = tuple(range(10, 210))
    found, expected = (runtime.run(m.backend.session().states(tokens, 50)) for m in (lm, reference))
    assert (found.dtype, found.shape) == (np.float32, (150, 2, 256))
    assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)
    assert confidences(lm) == pytest.approx(confidences(reference), abs=error)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("bfloat16", 0.03)])
def test_an_adapters_tags_are_weighed_as_on_the_cpu(base, tmp_path, dtype, error):
    lora = LoraConfig(target_modules=["v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(tmp_path)
    Settings(base_model=str(base)).save(tmp_path)
    found = confidences(load(tmp_path, DEVICE, dtype=dtype))
    assert found == pytest.approx(confidences(load(tmp_path, "cpu")), abs=error)


@pytest.mark.parametrize("family", ["gemma2", "mistral", "deepseek_v3", "lfm2"])
def test_other_families_give_their_own_outputs(family):
    model, tokenizer = tiny_model(family), type("Tokenizer", (), {"eos_token_id": 1})
    expected = stock_logprobs(model)
    with TransformersBackend.borrowing(model.to(DEVICE), tokenizer) as backend:
        assert runtime.run(session_logprobs(backend)) == pytest.approx(expected, abs=5e-3)


@needs_gpu
def test_the_gpu_is_the_default_and_the_cpu_takes_over_when_it_is_full(probed):
    with_room = ConfidenceLM.from_pretrained(probed)
    assert with_room.backend.scheduler.model.model.device.type == "cuda"
    assert with_room.backend.context_window == 2048
    expected = confidences(with_room)
    with_room.close()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)  # Limits only this process's allocator.
    try:
        with pytest.warns(UserWarning, match="too full"):
            backend = (lm := ConfidenceLM.from_pretrained(probed)).backend
        with pytest.raises(ModelLoadError, match="out of memory"):
            load(probed, "cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert isinstance(backend, FourBitBackend)
    assert confidences(lm) == pytest.approx(expected, abs=0.05)
