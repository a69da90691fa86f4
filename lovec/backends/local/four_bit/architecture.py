"""Which models the 4-bit engine computes exactly, and their measurements, from config.json."""

import math
from typing import Any

import numpy as np

from lovec.backends.local.files import read_json
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.errors import ModelLoadError

_BEST_GROUP, _LEAST_GROUP = 128, 64

_FAMILIES = ("granite", "llama", "mistral", "qwen2", "qwen3", "smollm3")


class Architecture:
    """A stack of pre-norm blocks with grouped-query attention and a SwiGLU.

    Args:
        checkpoint: The model. If the engine can't run it, a `ModelLoadError` says why.

    Attributes:
        group: How many neighbouring weights share a scale.
        rotates: For each block, whether it has rotary positions.
        frequencies: The angle by which each pair of a head's values turns per token.
        tied: Whether the embeddings are the output layer too.
        ends: The tokens that end an answer.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        _require(checkpoint.adapter is None, "it would round the adapter away")
        config = read_json(checkpoint, "config.json")
        family = config["model_type"]
        _require(family in _FAMILIES, f"it is a {family}, not one of {', '.join(_FAMILIES)}")
        _require(not _slides(config), "it has a sliding window")
        _require(config["hidden_act"] == "silu", f"its activation is {config['hidden_act']}")
        _require(not config.get("quantization_config"), "its weights are quantised already")

        self.width, self.depth = config["hidden_size"], config["num_hidden_layers"]
        self.heads = config["num_attention_heads"]
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        usual_width = 128 if family == "qwen3" else self.width // self.heads
        self.head_width = config.get("head_dim") or usual_width
        widths = self.width, self.heads * self.head_width, config["intermediate_size"]
        self.group = math.gcd(_BEST_GROUP, *widths)
        _require(self.group >= _LEAST_GROUP, f"its widths are not multiples of {_LEAST_GROUP}")

        self.context_window = config["max_position_embeddings"]
        self.rotates = config["no_rope_layers"] if family == "smollm3" else [True] * self.depth
        self.frequencies = _frequencies(config, self.head_width)
        self.epsilon = config["rms_norm_eps"]
        self.tied = config.get("tie_word_embeddings", family == "smollm3")
        self.ends = (read_json(checkpoint, "generation_config.json") or config).get("eos_token_id")

        scales = config if family == "granite" else {}
        self.embedding_scale = scales.get("embedding_multiplier", 1.0)
        self.attention_scale = scales.get("attention_multiplier", self.head_width**-0.5)
        self.residual_scale = scales.get("residual_multiplier", 1.0)
        self.logit_scale = 1 / scales.get("logits_scaling", 1.0)


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise ModelLoadError(
            f"The 4-bit engine can't run this model: {reason}. Use backend='transformers'."
        )


def _slides(config: dict[str, Any]) -> bool:
    return bool(
        config.get("use_sliding_window")
        or (config["model_type"] == "mistral" and config.get("sliding_window", True))
        or set(config.get("layer_types") or ()) - {"full_attention"}
    )


def _frequencies(config: dict[str, Any], head_width: int) -> np.ndarray:
    rope = {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}
    kind = rope.get("rope_type", rope.get("type", "default"))
    _require(
        kind in ("default", "llama3") and rope.get("partial_rotary_factor", 1) == 1,
        f"its rotary positions are scaled ({kind}) or partial",
    )
    plain: np.ndarray = float(rope["rope_theta"]) ** -(np.arange(0, head_width, 2) / head_width)
    if kind == "default":
        return plain
    turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
    limits = rope["low_freq_factor"], rope["high_freq_factor"]
    return np.asarray(plain * np.interp(turns, limits, (1 / rope["factor"], 1)))
