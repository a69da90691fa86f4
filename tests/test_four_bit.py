"""The 4-bit engine against the unrounded model, and its cache of converted weights."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from lovec import ConfidenceLM, InputError, ModelLoadError, runtime
from lovec.backends.local.four_bit import FourBitBackend, store, supports
from lovec.backends.local.four_bit.rounding import restored, to_eight_bits, to_four_bits
from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.fitting.states import open_reader
from lovec.loading import engines
from lovec.scorers.reading import normalised
from tests.tiny_probe import LAYERS, save_tiny, with_probe

pytestmark = pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning")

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
    assert (restored(*to_four_bits(matrix, 128), 4) - matrix).std() < 0.11
    assert (restored(*to_eight_bits(matrix, 128), 8) - matrix).std() < 0.01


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
        assert not supports(Checkpoint.find(saved))
        with pytest.raises(ModelLoadError, match=reason):
            load(saved)
    with pytest.raises(ModelLoadError, match="adapter"):
        ConfidenceLM.from_pretrained("lovec-360m", backend="4bit")
    with pytest.raises(InputError, match="takes no dtype"):
        ConfidenceLM.from_pretrained(folder, backend="4bit", dtype="float16")


def test_copies_that_are_no_longer_loaded_are_deleted(folder, load, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda _: tmp_path)
    first = load(folder).scheduler.model.weights.folder
    others = {days: tmp_path / "four-bit-3" / "other" / str(days) for days in (30, 100)}
    for days, other in others.items():
        for file in shutil.copytree(first, other).iterdir():
            os.utime(file, (time.time() - days * 86400,) * 2)
    os.utime(folder / "model.safetensors")
    assert load(folder).scheduler.model.weights.folder != first
    assert [copy.exists() for copy in (first, *others.values())] == [False, True, False]


@pytest.mark.parametrize("backend", ["4bit", "transformers"])
def test_a_revision_is_loaded_from_the_given_cache(make, tmp_path, backend):
    answers = []
    for revision, family in [("a" * 40, "llama"), ("b" * 40, "qwen3")]:
        shutil.copytree(make(family), tmp_path / "models--me--tiny" / "snapshots" / revision)
        hub = {"revision": revision, "cache_dir": tmp_path, "local_files_only": True}
        lm = ConfidenceLM.from_pretrained(
            "me/tiny", backend=backend, scorer="token-probability", **hub
        )
        answers.append(lm.tag("Q?", "Cats purr.")[0].confidence)
    assert answers[0] != answers[1]
    assert len(list(tmp_path.glob("lovec/*/me--tiny/*/weights.bin"))) == 2 * (backend == "4bit")


def test_a_first_download_says_its_size_and_carries_the_token(
    folder, few_tokens, tmp_path, monkeypatch, capsys
):
    def download(repo, name, *, token, dry_run=False):
        assert token == "secret"
        if dry_run:
            return SimpleNamespace(file_size=6.15e9)
        return shutil.copy(folder / name, tmp_path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    remote = replace(Checkpoint.find(folder), weights="me/tiny", hub={"token": "secret"})
    FourBitBackend.load(remote, few_tokens)
    assert "Downloading me/tiny (6.2 GB), once." in capsys.readouterr().err
    FourBitBackend.load(remote, few_tokens)
    assert not capsys.readouterr().err


def test_a_gpu_that_is_too_full_or_not_wanted_leaves_the_model_to_the_cpu(folder, monkeypatch):
    def too_full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 5.73 GiB.")

    def backend(**options):
        return engines.load(Checkpoint.find(folder), None, {"layers": (1,), **options})[0]

    monkeypatch.setattr(engines, "_has_gpu", lambda: True)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", too_full)
    with pytest.warns(UserWarning, match="too full"):
        assert isinstance(backend(), FourBitBackend)
    assert isinstance(backend(device="cpu"), FourBitBackend)
    assert backend(threads=3).scheduler.model.threads == 3
    with pytest.raises(ModelLoadError, match="out of memory"):
        backend(device="cuda")


def test_off_the_cpu_a_probe_gets_the_weights_that_it_was_fitted_on(tmp_path, monkeypatch):
    def states(folder, **options):
        backend = ConfidenceLM.from_pretrained(folder, **options).backend
        assert isinstance(backend, FourBitBackend) == (options == {"device": "cpu"})
        return runtime.run(backend.session().states(TOKENS, 0))

    base, rounded, published = (tmp_path / name for name in ("base", "rounded", "published"))
    for folder in (rounded, published):
        folder.mkdir()
        with_probe(save_tiny(base), folder, four_bit=folder == rounded)
    monkeypatch.setattr(engines, "_has_gpu", lambda: True)
    expected, unrounded = states(rounded, device="cpu"), states(rounded, backend="transformers")
    assert np.linalg.norm(states(rounded) - expected) < np.linalg.norm(unrounded - expected) / 4
    assert states(published) == pytest.approx(unrounded, abs=1e-4)

    for backend, wanted in [(None, states(rounded)), ("transformers", unrounded)]:
        options = {"layers": LAYERS, "backend": backend}
        with open_reader(Checkpoint.find(rounded), Cache(False), **options) as reader:
            found = runtime.run(reader.backend.session().states(TOKENS, 0))
            assert found == pytest.approx(normalised(wanted), abs=0.01)
            assert reader.prompter.settings.four_bit == (backend is None)
