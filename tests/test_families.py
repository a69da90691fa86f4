"""Every kind of causal model gives, through lovec's caches, what its own forward pass gives."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from lovec import runtime
from lovec.backends.local.packed import EXACT_FAMILIES, PackedEngine
from lovec.backends.local.stock import StockEngine
from lovec.backends.local.transformers import TransformersBackend
from tests.families import SIZES, script, session_logprobs, stock_logprobs, tiny_model

TOKENIZER = SimpleNamespace(eos_token_id=1)

OTHER_FAMILIES = [
    *("bamba", "bloom", "deepseek_v2", "deepseek_v3", "diffllama", "falcon", "falcon_h1"),
    *("falcon_mamba", "gemma3n_text", "gpt_bigcode", "gpt_neo", "gpt_oss", "gptj"),
    *("granitemoehybrid", "jamba", "lfm2", "llama4_text", "mamba", "mamba2", "minimax", "mpt"),
    *("nemotron_h", "openai-gpt", "opt", "phimoe", "qwen2_moe", "qwen3_next", "recurrent_gemma"),
    *("rwkv", "xlstm"),
]


def check(model, engine):
    expected = stock_logprobs(model)
    with TransformersBackend.borrowing(model, TOKENIZER) as backend:
        assert type(backend.scheduler.model) is engine
        assert runtime.run(session_logprobs(backend)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", sorted(EXACT_FAMILIES - {"gemma3"}))
def test_a_packed_family_is_exact(family):
    check(tiny_model(family), PackedEngine)


def test_multimodal_gemma_is_exact():
    text = tiny_model("gemma3_text").config.to_dict()
    vision = {name: SIZES[name] for name in ("hidden_size", "num_attention_heads")}
    vision |= {"intermediate_size": 8, "num_hidden_layers": 1}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    check(model.eval(), PackedEngine)


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_any_other_family_runs_on_its_own_cache(family):
    check(tiny_model(family), StockEngine)


def test_longrope_does_not_depend_on_neighbours_in_the_batch():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    check(
        tiny_model("phi3", rope_parameters=rope, original_max_position_embeddings=27), StockEngine
    )


@pytest.mark.parametrize("family", ["llama", "gemma2", "phimoe", "jamba"])
def test_states_are_transformers_hidden_states(family):
    model, (tokens, _) = tiny_model(family), script(1)[0]
    with torch.no_grad():
        hidden = model(torch.tensor([tokens]), output_hidden_states=True).hidden_states
    expected = np.stack([hidden[layer][0, 5:] for layer in (1, 3)], axis=1)

    async def read(session):
        await session.states(tokens[:12], 0)
        return await asyncio.wait_for(session.states(tokens, 5), 60)

    with TransformersBackend.borrowing(model, TOKENIZER):
        session = TransformersBackend(model, TOKENIZER, (1, 3)).session()
        assert runtime.run(read(session)) == pytest.approx(expected, rel=1e-3, abs=1e-3)
