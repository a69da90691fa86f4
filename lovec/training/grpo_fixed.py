"""GRPO on fixed, rated text: a rollout is only the scores, so it needs no decoding and no judge."""

from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import use_adapter

from lovec.backends.local.transformers import TransformersBackend
from lovec.model import ConfidenceLM
from lovec.probing.distributions import Weighed, weigh_given
from lovec.probing.packing import PrefixTree
from lovec.text.candidates import CandidateTree
from lovec.text.prompts import Prompter
from lovec.text.tags import SCORE_ENDINGS, SCORES
from lovec.training.losses import score_logprobs, score_tree
from lovec.training.rewards import Rule
from lovec.types.rated import RatedAnswer

_TINY = 1e-12


class FixedTextGRPOTrainer(GRPOTrainer):
    """Draws a group of scores for each sentence, and credits each with that sentence's reward.

    The policy first tags an answer just as at inference. All draws for a sentence then follow
    those earlier scores, so a whole group costs one pass over the text, whatever its size.
    """

    num_generations: int

    def __init__(
        self,
        model: Any,
        args: GRPOConfig,
        prompter: Prompter,
        rows: Sequence[RatedAnswer],
        rule: Rule,
    ) -> None:
        super().__init__(
            model=model,
            args=args,
            reward_funcs=[rule],  # type: ignore[list-item]  # TRL wants one; only we call it.
            processing_class=prompter.tokenizer,
            train_dataset=Dataset.from_dict({"row": range(len(rows))}),
        )
        self.prompter, self.rows, self.rule = prompter, rows, rule
        assert prompter.tokenizer is not None
        self.text_tokenizer: Any = prompter.tokenizer
        self._scores = score_tree(self.text_tokenizer)

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        """One entry for each rollout, with a column for each rated sentence."""
        rows = [self.rows[item["row"]] for item in inputs[:: self.num_generations]]
        policy = self.accelerator.unwrap_model(self.model)
        with TransformersBackend.borrowing(policy, self.text_tokenizer) as backend:
            answers = weigh_given(ConfidenceLM(backend, self.prompter, "policy"), rows)
        groups = [self._draw(row, answer) for row, answer in zip(rows, answers, strict=True)]
        batch = {name: [one for group in groups for one in group[name]] for name in groups[0]}
        seen, device = batch.pop("seen"), self.accelerator.device
        padded = {name: pad_sequence(v, batch_first=True).to(device) for name, v in batch.items()}
        reward = padded.pop("rewards").sum() / padded["completion_mask"].sum()
        self._metrics["train"]["reward"].append(self.accelerator.gather(reward).mean().item())
        return {**padded, "seen": seen}

    def _draw(self, row: RatedAnswer, answer: list[Weighed]) -> dict[str, Any]:
        rated = [(w, r) for w, r in zip(answer, row.ratings, strict=True) if r is not None]
        chances = torch.tensor([weighed.distribution for weighed, _ in rated])
        payoffs = torch.tensor([[self.rule(score, r) for score in SCORES] for _, r in rated])
        scores = chances.multinomial(self.num_generations, replacement=True)
        rewards = payoffs.gather(1, scores).T
        return {
            "completion_ids": scores.T,
            "completion_mask": torch.ones_like(rewards),
            "old_per_token_logps": chances.gather(1, scores).T.clamp(min=_TINY).log(),
            "rewards": rewards,
            "advantages": rewards - rewards.mean(dim=0),
            "seen": [[weighed.seen for weighed, _ in rated]] * self.num_generations,
        }

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """GRPO's clipped objective. The KL term is exact, since there are only 11 choices."""
        mask = inputs["completion_mask"].bool()
        drawn, old, advantages = (
            inputs[name][:, : mask.shape[1]][mask]
            for name in ("completion_ids", "old_per_token_logps", "advantages")
        )
        seen = [text for texts in inputs["seen"] for text in texts]
        logprobs = self._logprobs(model, seen)
        ratio = (logprobs.gather(1, drawn[:, None])[:, 0] - old).exp()
        clipped = ratio.clamp(1 - self.epsilon_low, 1 + self.epsilon_high)
        loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
        if self.beta:
            policy = self.accelerator.unwrap_model(self.model)
            with torch.no_grad(), use_adapter(policy, "ref"):
                reference = self._logprobs(policy, seen)
            divergence = (logprobs.exp() * (logprobs - reference)).sum(dim=1).mean()
            self._metrics["train"]["kl"].append(divergence.item())
            loss = loss + self.beta * divergence
        return loss / int(self.current_gradient_accumulation_steps)

    def _logprobs(self, model: Any, seen: Sequence[str]) -> torch.Tensor:
        """The 11 scores' log-probabilities after each text. Shared starts are read once."""
        tree, forks_at = PrefixTree(), {}
        for text in dict.fromkeys(seen):
            tokens = CandidateTree.build(self.text_tokenizer, text, SCORE_ENDINGS).prompt
            forks_at[text] = tree.add_forks(self._scores.forks, after=tree.add(tokens)[-1])
        kept = torch.tensor(list(forks_at.values()), device=self.accelerator.device)
        tensors = tree.inputs_for(self.accelerator.unwrap_model(model))
        logits = model(**tensors, logits_to_keep=kept.flatten(), use_cache=False).logits[0]
        logprobs = score_logprobs(
            logits.float().log_softmax(-1).unflatten(0, kept.shape), self._scores
        )
        place = {text: index for index, text in enumerate(forks_at)}
        return logprobs.log_softmax(dim=1)[[place[text] for text in seen]]
