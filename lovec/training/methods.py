"""The training methods by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lovec.training.grpo import ScoreGRPOConfig, train_grpo
from lovec.training.preference import ScoreDPOConfig, ScoreORPOConfig, train_on_pairs
from lovec.training.sft import train_sft
from lovec.training.sft_config import ScoreSFTConfig

TRAINERS: dict[str, tuple[type[Any], Callable[[Any], Path]]] = {
    "sft": (ScoreSFTConfig, train_sft),
    "dpo": (ScoreDPOConfig, train_on_pairs),
    "orpo": (ScoreORPOConfig, train_on_pairs),
    "grpo": (ScoreGRPOConfig, train_grpo),
}
"""Each method's config, and the function that runs one."""
