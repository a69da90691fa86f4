"""Free-form GRPO, as in the paper: the model writes whole answers, and a judge rates them."""

import logging
import random
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from statistics import fmean, pstdev
from typing import Any

import torch
from trl import GRPOTrainer

from lovec.data.questions import Question
from lovec.judges import Case, Judge, Rating
from lovec.text.candidates import encode
from lovec.text.tags import OPEN
from lovec.training import rewards
from lovec.training.completions import without_last_sentence

logger = logging.getLogger(__name__)

_SCORE = rf"\s*{OPEN}\s*(10|\d)\b"
_LEAST_SPREAD = 0.5


class FreeFormGRPOTrainer(GRPOTrainer, Judge):
    """A `GRPOTrainer` that credits each score's tokens with their own sentence's reward.

    With one reward for a whole answer, the quickest gain is to write the same score everywhere.
    Here a score's advantage is what it earns short of the best score for its sentence, minus the
    batch's mean of that. The other tokens have `text_weight` times the answer's advantage.

    A sentence that the token limit cut off is hidden from the rewards: its tag was yet to come.

    Args:
        judge: Rates the rollouts. The reward asks it through `rate_batch`.
        args: A `ScoreGRPOConfig`.
    """

    args: Any
    processing_class: Any

    def __init__(self, judge: Judge, args: Any, **arguments: Any) -> None:
        self.judge, self.rule = judge, rewards.RULES[args.reward]
        confidence = rewards.make_confidence_reward(self, self.rule)
        if args.reward == "paper":  # It reaches 33, and the other two rewards 1.
            confidence = rewards.make_paper_reward(self)
            args.reward_weights = args.reward_weights or [1, 15, 15]
        functions: list[Any] = [confidence, rewards.informativeness_reward, rewards.format_reward]
        super().__init__(args=args, reward_funcs=functions, **arguments)

    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        """Return the judge's ratings, and keep them to credit each score with."""
        self._cases, self._ratings = cases, self.judge.rate_batch(cases)
        return self._ratings

    def _tokenize_prompts(self, prompts: list[str]) -> Any:
        """TRL would add a second BOS token."""
        return [list(encode(self.processing_class, prompt)) for prompt in prompts], None, {}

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

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch: Any = super()._generate_and_score_completions(inputs)
        ids = batch["completion_ids"]
        advantages = self.args.text_weight * batch["advantages"][:, None].repeat(1, ids.shape[1])
        if written := list(self._written_scores(ids.tolist())):
            losses = torch.tensor([self.rule(r, r) - self.rule(s, r) for _, s, r in written])
            scale = 1 if self.args.scale_rewards == "none" else losses.std(correction=0) + 1e-4
            for (tokens, _, _), loss in zip(written, losses, strict=True):
                advantages[tokens] = float((losses.mean() - loss) / scale)
            self._watch_spread([score for _, score, _ in written])
        return batch | {"advantages": advantages}

    def _written_scores(
        self, rollouts: list[list[int]]
    ) -> Iterator[tuple[tuple[int, slice], int, float]]:
        """Yield each rated sentence's score: where its tokens are, its value, and the rating."""
        for index, ids in enumerate(rollouts):
            starts = [ids[: i + 1] for i in range(len(ids))]
            texts = self.processing_class.batch_decode(starts, skip_special_tokens=True)
            ends, done = list(map(len, texts)), 0
            for text, rating in zip(
                self._cases[index].sentences, self._ratings[index], strict=True
            ):
                tag = re.compile(re.escape(text) + _SCORE).search(texts[-1], done)
                if tag and rating is not None:
                    done = tag.end()  # The next token counts too: it tells 1 from 10.
                    tokens = slice(bisect_right(ends, tag.start(1)), bisect_right(ends, done) + 1)
                    yield (index, tokens), int(tag[1]), rating

    def _watch_spread(self, scores: list[int]) -> None:
        self._metrics["train"]["score_spread"].append(spread := pstdev(scores))
        if spread < _LEAST_SPREAD and len(scores) >= self.args.num_generations:
            logger.warning(
                "The scores of step %d are nearly all %.0f: the run may be collapsing. Lower "
                "learning_rate, or raise beta.",
                self.state.global_step + 1,
                fmean(scores),
            )


def mix_subjects(questions: Sequence[Question], seed: int) -> list[Question]:
    """Return the questions shuffled, with familiar and obscure subjects in turn.

    A batch of only one kind pays the model to raise or lower all its scores. A subject is the more
    familiar the better its rated answer is or, if some have none, the longer its evidence.
    """
    all_rated = all(q.rated and q.rated.is_rated for q in questions)

    def familiarity(question: Question) -> float:
        if all_rated and question.rated:
            return fmean(rating for rating in question.rated.ratings if rating is not None)
        return len(question.evidence or "")

    ranked = sorted(questions, key=familiarity)
    draws, half = random.Random(seed), len(ranked) // 2
    halves = (draws.sample(some, len(some)) for some in (ranked[half:], ranked[:half]))
    return [question for pair in zip_longest(*halves) for question in pair if question]
