"""Every kind of causal model gives, through lovec's caches, what its own forward pass gives."""

import asyncio
from contextlib import ExitStack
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


@pytest.mark.parametrize("family", ["llama", "gemma2", "phimoe", "jamba", "mamba", "rwkv"])
def test_layer_n_is_what_block_n_takes_and_the_last_is_what_the_head_takes(family):
    model, (tokens, _), seen = tiny_model(family), script(1)[0], []
    blocks = next(part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    with torch.no_grad(), ExitStack() as hooks:
        for part in (blocks[1], blocks[3], model.get_output_embeddings()):
            hook = part.register_forward_pre_hook(lambda _, given: seen.append(given[0][0, 5:]))
            hooks.enter_context(hook)
        model(torch.tensor([tokens]), use_cache=False)
    expected = np.stack(seen, axis=1)

    async def read(session):
        await session.states(tokens[:12], 0)
        return await asyncio.wait_for(session.states(tokens, 5), 60)

    with TransformersBackend.borrowing(model, TOKENIZER):
        session = TransformersBackend(model, TOKENIZER, (1, 3, 4)).session()
        assert runtime.run(read(session)) == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("family", ["opt", "lfm2"])
def test_on_its_own_cache_a_short_request_does_not_wait_for_the_long_ones(family):
    model, read = tiny_model(family, max_position_embeddings=2048), []
    backend = TransformersBackend(model, TOKENIZER)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: read.append(x[0].numel()))

    def ask(token, count):
        return backend.scheduler.ask(backend.session().cache, (token,) * count)

    async def race():
        long = [asyncio.create_task(ask(token, 2000)) for token in (3, 4, 5)]
        await asyncio.sleep(0)
        await ask(6, 20)
        meanwhile = sum(read)
        await asyncio.gather(*long)
        return meanwhile

    assert runtime.run(race()) <= 4 * 768
    assert sum(read) == 6020
