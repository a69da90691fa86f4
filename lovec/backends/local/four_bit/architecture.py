"""Which models the 4-bit engine computes exactly, and their measurements, from config.json."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lovec.backends.local.files import model_file
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.errors import ModelLoadError

_GROUPS = (128, 64)  # The larger is faster, where the model's widths allow it.

_FAMILIES = ("granite", "llama", "mistral", "qwen2", "qwen3", "smollm3")


@dataclass(frozen=True)
class Architecture:
    """A stack of pre-norm blocks with grouped-query attention and a SwiGLU.

    Attributes:
        group: How many neighbouring weights share a scale.
        rotates: For each block, whether it has rotary positions.
        frequencies: The angle by which each pair of a head's values turns per token.
    """

    group: int
    width: int
    heads: int
    kv_heads: int
    head_width: int
    context_window: int
    rotates: tuple[bool, ...]
    frequencies: tuple[float, ...]
    epsilon: float
    tied: bool
    embedding_scale: float
    attention_scale: float
    residual_scale: float
    logit_scale: float

    @property
    def depth(self) -> int:
        return len(self.rotates)

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        """Read the model's config.json. Raise `ModelLoadError` if the engine can't run it."""
        config = json.loads(model_file(checkpoint, "config.json").read_bytes())
        try:
            return cls._of(config)
        except (KeyError, ValueError) as error:
            reason = f"its config.json lacks {error}" if isinstance(error, KeyError) else error
            raise ModelLoadError(
                f"The 4-bit engine can't run this model: {reason}. Use backend='transformers'."
            ) from error

    @classmethod
    def _of(cls, config: dict[str, Any]) -> Self:
        family = config["model_type"]
        if family not in _FAMILIES:
            raise ValueError(f"it is a {family}, and the engine knows {', '.join(_FAMILIES)}")
        width, heads = config["hidden_size"], config["num_attention_heads"]
        head_width = config.get("head_dim") or (128 if family == "qwen3" else width // heads)
        depth = config["num_hidden_layers"]
        slides = config.get("use_sliding_window") or (
            family == "mistral" and config.get("sliding_window", True)
        )
        if slides or set(config.get("layer_types") or ()) - {"full_attention"}:
            raise ValueError("it has a sliding window")
        if config["hidden_act"] != "silu":
            raise ValueError(f"its activation is {config['hidden_act']}")
        if config.get("quantization_config"):
            raise ValueError("its weights are quantised already")
        widths = width, heads * head_width, config["intermediate_size"]
        groups = [group for group in _GROUPS if not any(size % group for size in widths)]
        if not groups:
            raise ValueError(f"its widths are not multiples of {_GROUPS[-1]}")
        rotates = config["no_rope_layers"] if family == "smollm3" else [True] * depth
        granite = family == "granite"
        return cls(
            group=groups[0],
            width=width,
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_width=head_width,
            context_window=config["max_position_embeddings"],
            rotates=tuple(map(bool, rotates[:depth])),
            frequencies=tuple(_frequencies(config, head_width).tolist()),
            epsilon=config["rms_norm_eps"],
            tied=config.get("tie_word_embeddings", family == "smollm3"),
            embedding_scale=config["embedding_multiplier"] if granite else 1.0,
            attention_scale=config["attention_multiplier"] if granite else head_width**-0.5,
            residual_scale=config["residual_multiplier"] if granite else 1.0,
            logit_scale=1 / config["logits_scaling"] if granite else 1.0,
        )


def _frequencies(config: dict[str, Any], head_width: int) -> np.ndarray:
    rope = {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "llama3") or rope.get("partial_rotary_factor", 1) != 1:
        raise ValueError(f"its rotary positions are scaled ({kind}) or partial")
    plain: np.ndarray = float(rope["rope_theta"]) ** -(np.arange(0, head_width, 2) / head_width)
    if kind == "default":
        return plain
    turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
    limits = rope["low_freq_factor"], rope["high_freq_factor"]
    scaled: np.ndarray = plain * np.interp(turns, limits, (1 / rope["factor"], 1))
    return scaled
