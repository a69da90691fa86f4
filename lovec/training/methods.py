"""The training methods by name."""

from collections.abc import Callable
from typing import Any

from lovec.training.grpo import ScoreGRPOConfig, grpo_trainer
from lovec.training.preference import ScoreDPOConfig, ScoreORPOConfig, preference_trainer
from lovec.training.sft import sft_trainer
from lovec.training.sft_config import ScoreSFTConfig
from lovec.training.starting_model import StartingModel

METHODS: dict[str, tuple[type[Any], Callable[[Any, StartingModel], Any]]] = {
    "sft": (ScoreSFTConfig, sft_trainer),
    "dpo": (ScoreDPOConfig, preference_trainer),
    "orpo": (ScoreORPOConfig, preference_trainer),
    "grpo": (ScoreGRPOConfig, grpo_trainer),
}
"""Each method's config, and the function that makes its trainer."""
