"""Tiny models of any family, and a session's results beside those of transformers' own pass."""

import asyncio

import numpy as np
import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM

VOCABULARY = 128

_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    32: "hidden_size d_model n_embd embedding_size word_embed_proj_dim lru_width",
    48: "intermediate_size ffn_dim n_inner decoder_ffn_dim moe_intermediate_size ffn_hidden_size"
    " shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp",
    4: "num_hidden_layers n_layer n_layers num_layers decoder_layers num_attention_heads n_head"
    " n_heads decoder_attention_heads num_experts num_local_experts n_routed_experts"
    " linear_num_value_heads",
    2: "num_key_value_heads num_experts_per_tok linear_num_key_heads max_window_layers",
    8: "head_dim qk_rope_head_dim qk_nope_head_dim v_head_dim kv_lora_rank q_lora_rank rotary_dim"
    " linear_key_head_dim linear_value_head_dim mamba_d_state state_size mamba_n_heads"
    " mamba_d_head mamba_chunk_size chunk_size hidden_size_per_layer_input global_head_dim",
    6: "sliding_window attention_chunk_size attention_window_size window_size",
    1: "n_group topk_group first_k_dense_replace bos_token_id eos_token_id n_groups",
    0: "pad_token_id num_kv_shared_layers",
    256: "max_position_embeddings n_positions",
    0.2: "initializer_range",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
SIZES |= {"use_sliding_window": True, "is_decoder": True}

_LATENT = {"num_key_value_heads": 4}
NEEDS = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "deepseek_v2": _LATENT,
    "deepseek_v3": _LATENT,
    "falcon_h1": {"mamba_d_ssm": 64},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2": {"full_attn_idxs": [1, 3]},
    "mamba2": {"num_heads": 8},
}
"""What some families need besides, to be built at this size with all their kinds of layer."""


def tiny_model(family, **changes):
    """Random weights, with a short sliding window wherever the family has one."""
    kind = CONFIG_MAPPING[family]
    fields = kind.__dataclass_fields__
    torch.manual_seed(0)
    sizes = {name: size for name, size in SIZES.items() if name in fields}
    config = kind(**sizes | NEEDS.get(family, {}) | changes)
    with torch.device("meta"):
        assert AutoModelForCausalLM.from_config(config).num_parameters() < 2e7
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def _tokens(seed, count):
    return tuple(np.random.default_rng(seed).integers(3, VOCABULARY, count).tolist())


def script(seed):
    """What a session asks: (tokens, how many logits). It reads, writes, goes back and goes on."""
    text = _tokens(0, 18) + _tokens(seed, 40)
    prompt = 24 + seed
    steps = [(text[: prompt + i], 1) for i in range(4)]
    other = text[: prompt + 2] + _tokens(9, 2)
    return [*steps, (other, 2), (text[: prompt + 5], 1), (text[: prompt + 14], 3), (text[:9], 1)]


@torch.no_grad()
def stock_logprobs(model):
    """For two scripts, each step's log-probabilities from a pass without a cache."""
    return np.concatenate(
        [
            model(torch.tensor([tokens]), use_cache=False).logits[0, -count:].log_softmax(-1)
            for seed in (1, 2)
            for tokens, count in script(seed)
        ]
    )


async def session_logprobs(backend):
    """The same from two sessions that run at once."""

    async def follow(seed):
        cache = backend.session().cache
        return [await backend.scheduler.ask(cache, *step) for step in script(seed)]

    first, second = await asyncio.gather(follow(1), follow(2))
    return np.concatenate(first + second)
