"""Free-form GRPO, as in the paper: the model writes whole answers, and a judge rates them."""

import logging
from typing import Any

from trl import GRPOTrainer

from lovec.text.candidates import encode
from lovec.training.completions import without_last_sentence

logger = logging.getLogger(__name__)


class FreeFormGRPOTrainer(GRPOTrainer):
    """A `GRPOTrainer` for prompts that lovec has rendered.

    A sentence that the token limit cut off is hidden from the rewards: its tag was yet to come.
    """

    def _tokenize_prompts(self, prompts: list[str]) -> Any:
        """TRL would add a second BOS token."""
        tokenizer: Any = self.processing_class
        return [list(encode(tokenizer, prompt)) for prompt in prompts], None, {}

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        cut_off = [ids[-1] not in self.eos_token_ids for ids in completion_ids_list]
        if all(cut_off):
            logger.warning(
                "All rollouts of step %d were truncated at max_completion_length=%d.",
                self.state.global_step + 1,
                self.max_completion_length,
            )
        texts = [
            without_last_sentence(text) if cut else text
            for text, cut in zip(completions, cut_off, strict=True)
        ]
        return super()._calculate_rewards(inputs, prompts, texts, completion_ids_list)
