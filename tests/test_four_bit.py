"""The 4-bit engine against the unrounded model, and its cache of converted weights."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from lovec import ConfidenceLM, InputError, ModelLoadError, runtime
from lovec.backends.local.four_bit import FourBitBackend, store, supports
from lovec.backends.local.four_bit.rounding import from_eight_bits, to_eight_bits, to_four_bits
from lovec.checkpoints.checkpoint import Checkpoint

SIZES = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "num_hidden_layers": 4}
TOKENS = tuple(range(10, 50))


@pytest.fixture(scope="module")
def make(make_tiny, few_tokens):
    def make(family="llama", **changes):
        ends = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        return make_tiny(family, few_tokens, **SIZES, **ends, initializer_range=0.05, **changes)

    return make


@pytest.fixture(scope="module")
def folder(make):
    return make()


@pytest.fixture
def load(few_tokens):
    return lambda folder: FourBitBackend.load(Checkpoint.find(folder), few_tokens, layers=(1, 3))


def read(backend, tokens=TOKENS):
    session = backend.session()
    states = runtime.run(session.states(tokens, 0))
    return states, runtime.run(backend.scheduler.ask(session.cache, tokens, len(tokens)))


def on_the_grid(folder):
    """Round the saved model as the engine does, so that any difference left is the engine's."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += torch.randn_like(weight) / 10
            continue
        levels = torch.randint(-7, 8, (weight.numel() // 64, 64))
        levels[:, 0] = -8
        weight.data = levels.view(weight.shape) / 128
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"tie_word_embeddings": False}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("smollm3", {"no_rope_layer_interval": 2}),
        ("granite", {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2}),
    ],
)
def test_it_computes_what_transformers_does(make, load, family, changes):
    with torch.no_grad():
        model = on_the_grid(saved := make(family, **changes))
        expected = model(torch.tensor([TOKENS]), output_hidden_states=True)
    states, logprobs = read(load(saved))
    hidden = np.stack([expected.hidden_states[layer][0] for layer in (1, 3)], axis=1)
    assert np.linalg.norm(states - hidden) < 0.04 * np.linalg.norm(hidden)
    assert np.abs(logprobs - expected.logits[0].log_softmax(-1).numpy()).mean() < 0.03


def test_rounding_loses_about_what_its_bits_allow():
    matrix = np.random.default_rng(0).normal(size=(8, 256)).astype(np.float32)
    matrix[0] = 0
    packed, scales = to_four_bits(matrix, 128)
    levels = np.stack([packed & 15, packed >> 4], axis=-1).reshape(8, 2, 128) - 8.0
    assert ((levels * scales[..., None]).reshape(8, 256) - matrix).std() < 0.11
    assert (from_eight_bits(*to_eight_bits(matrix, 128)) - matrix).std() < 0.01


def test_a_stopped_conversion_is_done_again_and_a_finished_one_is_not(folder, load, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store, "_checksum", stop)
        with pytest.raises(KeyboardInterrupt):
            load(folder)
    expected, _ = read(load(folder))
    monkeypatch.setattr(store, "convert", stop)
    assert np.array_equal(read(load(folder))[0], expected)


def test_two_processes_convert_once(folder, tmp_path):
    script = (
        "import sys; from lovec import ConfidenceLM\n"
        "lm = ConfidenceLM.from_pretrained(sys.argv[1], backend='4bit', scorer=lambda claim: 0.5)\n"
        "print(ascii(lm.generate('Q?', max_new_tokens=4).text))"
    )

    def start():
        environment = os.environ | {"HF_ASSETS_CACHE": str(tmp_path)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", script, folder], env=environment, **pipes)

    outputs, bars = zip(*[run.communicate(timeout=300) for run in [start(), start()]], strict=True)
    assert sum("to 4 bits, once" in bar for bar in bars) == 1
    assert outputs[0] == outputs[1] != ""


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_byte, os.remove, lambda file: os.truncate(file, 9)])
def test_a_damaged_copy_is_found_at_load_and_made_again(folder, load, damage):
    expected, _ = read(load(folder))
    for name in (store.ARRAYS, store.INDEX, store.CHECKSUM):
        damage(load(folder).scheduler.model.weights.folder / name)
        assert np.array_equal(read(load(folder))[0], expected)


def test_what_it_cannot_run_is_refused_with_the_reason(make, folder, load):
    for saved, reason in [(make("gemma2"), "gemma2"), (make("mistral"), "sliding window")]:
        assert not supports(str(saved))
        with pytest.raises(ModelLoadError, match=reason):
            load(saved)
    with pytest.raises(ModelLoadError, match="adapter"):
        ConfidenceLM.from_pretrained("lovec-360m", backend="4bit")
    with pytest.raises(InputError, match="takes no dtype"):
        ConfidenceLM.from_pretrained(folder, backend="4bit", dtype="float16")
