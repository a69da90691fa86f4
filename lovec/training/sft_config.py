"""The config of supervised fine-tuning."""

from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from trl import SFTConfig

from lovec.errors import InputError
from lovec.training.config import RunConfig, Share


@dataclass
class ScoreSFTConfig(RunConfig, SFTConfig):
    """TRL's `SFTConfig` with lovec's fields, which docs/training.md explains."""

    IDENTITY = (*RunConfig.IDENTITY, "instruction", "lora_from_depth", "varied_prompts")

    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    method: Literal["probe", "scores", "paper"] = "probe"
    instruction: str = ""
    lora_from_depth: Share = 0.5
    paper_from_depth: Share = 0.0
    probe_share: Share = 0.5
    squared_error_weight: float = 10.0
    text_weight: float = 3.0
    layout_weight: PositiveFloat = 1.0
    rated_share: Share = 1.0
    varied_prompts: str | None = None
    varied_tokens: PositiveInt = 256

    def __post_init__(self) -> None:
        if self.method == "probe" and (self.lora_rank < 2 or "v_proj" not in self.lora_modules):
            raise InputError("Two ranks of v_proj start as probes: see lora_rank and lora_modules.")
        if self.varied_prompts and self.method != "probe":
            raise InputError("varied_prompts needs method: probe.")
        self.title = f"SFT ({self.method})"
        self.dataset_kwargs = {"skip_prepare_dataset": True}
        super().__post_init__()
