"""The training methods by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lovec.training.dpo import ScoreDPOConfig, train_dpo
from lovec.training.grpo import ScoreGRPOConfig, train_grpo
from lovec.training.orpo import ScoreORPOConfig, train_orpo
from lovec.training.sft import ScoreSFTConfig, train_sft

TRAINERS: dict[str, tuple[type[Any], Callable[[Any], Path]]] = {
    "sft": (ScoreSFTConfig, train_sft),
    "dpo": (ScoreDPOConfig, train_dpo),
    "orpo": (ScoreORPOConfig, train_orpo),
    "grpo": (ScoreGRPOConfig, train_grpo),
}
"""Each method's config, and the function that runs one."""
