"""The config of supervised fine-tuning."""

from dataclasses import dataclass

from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    from trl import SFTConfig

from lovec.training.config import RunConfig

_SHARES = ("lora_from_depth", "paper_from_depth", "probe_share", "rated_share")


@dataclass
class ScoreSFTConfig(RunConfig, SFTConfig):
    """TRL's `SFTConfig` with what `train_sft` adds. docs/training.md explains each field."""

    IDENTITY = (*RunConfig.IDENTITY, "instruction", "lora_from_depth", "varied_prompts")

    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    method: str = "probe"
    instruction: str = ""
    lora_from_depth: float = 0.5
    paper_from_depth: float = 0.0
    probe_share: float = 0.5
    squared_error_weight: float = 10.0
    text_weight: float = 3.0
    layout_weight: float = 1.0
    rated_share: float = 1.0
    varied_prompts: str | None = None
    varied_tokens: int = 256

    remove_unused_columns: bool = False

    def __post_init__(self) -> None:
        self.check_choice("method", ("probe", "scores", "paper"))
        for name in _SHARES:
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {getattr(self, name)}.")
        if self.method == "probe" and (self.lora_rank < 2 or "v_proj" not in self.lora_modules):
            raise InputError("Two ranks of v_proj start as probes: see lora_rank and lora_modules.")
        if not self.layout_weight > 0:
            raise InputError(f"layout_weight must be above 0, not {self.layout_weight}.")
        if self.varied_prompts and (self.method != "probe" or self.varied_tokens < 1):
            raise InputError("varied_prompts needs method: probe, and varied_tokens of 1 or more.")
        self.dataset_kwargs = {"skip_prepare_dataset": True}
        super().__post_init__()
