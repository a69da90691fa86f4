import os
from contextlib import ExitStack
from functools import cache, partial

import pytest
from hypothesis import HealthCheck, settings

from lovec import ConfidenceLM, Settings
from lovec.checkpoints.checkpoint import load_tokenizer
from lovec.data.questions import ENTITY_QUESTION
from lovec.text.prompts import Prompter
from lovec.text.tags import format_tag
from tests.fakes import scripted_lm
from tests.helpers import FALSE, TRUE
from tests.mock_server import MockServer

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.pop("OPENAI_API_KEY", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache of ratings and scores."""
    folder = cache(lambda _: tmp_path_factory.mktemp("cache"))
    monkeypatch.setattr("huggingface_hub.cached_assets_path", folder)


@pytest.fixture(autouse=True)
def _small_default(request, monkeypatch):
    """Only tests marked `lovec_3b` get the large model when they name none."""
    if not request.node.get_closest_marker("lovec_3b"):
        monkeypatch.setattr("lovec.model.DEFAULT_MODEL", "lovec-360m")


@pytest.fixture(autouse=True)
def verdicts(request, monkeypatch):
    """What the retrieval heads say: for each a chance, or a function of the claim."""
    chances = {"needs_search": 0.0, "small_talk": 0.0, "answers": 1.0}

    async def weigh(scorer, claim, *names):
        return [float(c(claim) if callable(c := chances[name]) else c) for name in names]

    if not any(map(request.node.get_closest_marker, ("lovec_3b", "real_heads"))):
        monkeypatch.setattr("lovec.retrieval.heads.weigh", weigh)
    return chances


@pytest.fixture(scope="session")
def lm_3b():
    """The real default model."""
    return ConfidenceLM.from_pretrained("lovec-3b")


@pytest.fixture
def serve(tokenizer):
    """Starts mock servers, and stops them after the test."""
    with ExitStack() as stack:

        def start(script=(), owner="vllm"):
            server = MockServer(script, tokenizer, owner)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture(scope="session")
def tokenizer():
    return load_tokenizer("HuggingFaceTB/SmolLM2-360M-Instruct")


@pytest.fixture(scope="session")
def scripted(tokenizer):
    return partial(scripted_lm, tokenizer=tokenizer)


@pytest.fixture(scope="session")
def lm():
    """The real small model, which writes its own tags."""
    return ConfidenceLM.from_pretrained("lovec-360m")


@pytest.fixture(scope="session")
def make_tiny(tmp_path_factory, tokenizer):
    """Saves a model with random weights, and returns its folder."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    def make(kind="llama", tokenizer=tokenizer, **changes):
        folder = tmp_path_factory.mktemp(kind)
        sizes = {
            "vocab_size": len(tokenizer),
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "max_position_embeddings": 2048,
            "initializer_range": 0.2,
            "tie_word_embeddings": True,
        }
        torch.manual_seed(0)
        config = AutoConfig.for_model(kind, **sizes | changes)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def few_tokens(tokenizer):
    """SmolLM2's kind of tokenizer with a small vocabulary, on which training is quick."""
    prompt = Prompter(Settings(), tokenizer).render(ENTITY_QUESTION.format(entity="Cats"))
    return tokenizer.train_new_from_iterator(
        [prompt + t + format_tag(9) for t in (TRUE, FALSE)], 400
    )


@pytest.fixture(scope="session")
def tiny(make_tiny):
    return make_tiny()
