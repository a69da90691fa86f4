"""The model that a run starts from, and the rated answers that it can train on."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, set_seed

from lovec.checkpoints.checkpoint import NO_HUB_KERNELS, Checkpoint, load_tokenizer, loading
from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.text.prompts import Prompter
from lovec.text.tags import format_tag
from lovec.types.rated import RatedAnswer

logger = logging.getLogger(__name__)


def upper_layers(base: Any, from_depth: float) -> range:
    """Return the layers above a share of the model's depth: at least the last."""
    depth = base.config.get_text_config().num_hidden_layers
    return range(min(int(from_depth * depth), depth - 1), depth)


class StartingModel:
    """The model that `config.model` names. Its weights load only on request.

    Args:
        config: A `RunConfig` of one of the methods.

    Attributes:
        prompter: Has the settings of the adapter to be. An earlier scorer or calibrator is dropped.
    """

    def __init__(self, config: Any) -> None:
        self.config = config
        self.checkpoint = Checkpoint.find(own_or_bundled(config.model))
        self.tokenizer = load_tokenizer(self.checkpoint.weights, **self.checkpoint.hub)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        instruction = getattr(config, "instruction", self.checkpoint.settings.instruction)
        self.prompter = (
            Prompter(self.checkpoint.settings, self.tokenizer)
            .changed(base_model=self.checkpoint.weights, trained=True, calibrator=None, scorer=None)
            .changed(base_revision=self.checkpoint.revision, instruction=instruction)
        )

    def load_base(self) -> Any:
        """Load the model without an adapter."""
        dtype = torch.bfloat16 if self.config.bf16 else torch.float32
        with loading(f"the model {self.checkpoint.weights}"):
            base: Any = AutoModelForCausalLM.from_pretrained(
                self.checkpoint.weights, dtype=dtype, **NO_HUB_KERNELS, **self.checkpoint.hub
            )
        if getattr(base.config.get_text_config(), "attn_logit_softcapping", None):
            base.set_attn_implementation("eager")  # transformers 5.19 picks sdpa, which has no cap.
        return base.to(self.config.device)

    def load_policy(self) -> Any:
        """Load the model to go on training: with its own adapter, or a new one if it has none."""
        if not self.checkpoint.settings.trained:
            logger.warning("%s has had no SFT, which this method builds on.", self.checkpoint.name)
        return self.add_adapter(self.load_base())

    def add_adapter(self, base: Any, from_depth: float = 0.0) -> Any:
        """Return `base` with the adapter that `config.model` is or, if it is none, a new one.

        Args:
            from_depth: The share of the layers, from the bottom, that a new adapter leaves out.
        """
        if (adapter := self.checkpoint.adapter) is not None:
            with loading(f"the adapter in {adapter}"):
                return PeftModel.from_pretrained(base, adapter, is_trainable=True)
        decoder = next(name for name, part in base.named_modules() if part is base.get_decoder())
        has_towers = base.config.get_text_config() is not base.config
        set_seed(self.config.seed)
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=self.config.lora_rank,
            lora_alpha=2 * self.config.lora_rank,
            target_modules=self.config.lora_modules,
            exclude_modules=rf"(?!{re.escape(decoder)}\.).*" if has_towers else None,
            layers_to_transform=list(upper_layers(base, from_depth)) if from_depth else None,
        )
        with loading(f"an adapter on {', '.join(self.config.lora_modules)}"):
            return get_peft_model(base, lora)

    def fits(self, text: str) -> bool:
        """Return whether a text is within the config's `max_length`."""
        return self.prompter.count_tokens(text) <= (self.config.max_length or math.inf)

    def usable(self, rows: Sequence[RatedAnswer], *, rated: bool = True) -> list[RatedAnswer]:
        """Return the rows that can be trained on, and warn of those that are left out."""
        render, escape, kept = self.prompter.render, self.prompter.escape, list(rows)
        for fault, is_fine in {
            "have no rated sentence": lambda row: row.is_rated or not rated,
            "hold tags or chat tokens": lambda row: escape(row.answer) == row.answer,
            f"are longer than max_length={self.config.max_length}": lambda row: self.fits(
                render(row.question, row.passages) + row.answer + format_tag(10) * len(row.texts)
            ),
        }.items():
            count, kept = len(kept), list(filter(is_fine, kept))
            if len(kept) < count:
                logger.warning("%d answers %s: left out.", count - len(kept), fault)
            if not kept:
                raise InputError(f"There is nothing to train on: all {count} answers {fault}.")
        return kept
