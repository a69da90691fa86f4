"""Free-form GRPO, as in the paper: the model writes whole answers, and a judge rates them."""

import logging
import random
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from statistics import fmean, pstdev
from typing import Any, NamedTuple

from trl import GRPOTrainer

from lovec.data.questions import Question
from lovec.judges import Case, Judge, Rating
from lovec.text.candidates import encode
from lovec.text.tags import OPEN
from lovec.training.completions import without_last_sentence
from lovec.training.rewards import Rule

logger = logging.getLogger(__name__)

_SCORE = rf"\s*{OPEN}\s*(10|\d)\b"
_LEAST_SPREAD = 0.5


class RecordingJudge(Judge):
    """A judge that keeps the sentences and ratings of its last batch, for the trainer to read."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.last: list[list[tuple[str, Rating]]] = []

    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        """Return the ratings of the judge within."""
        ratings = self.judge.rate_batch(cases)
        both = zip(cases, ratings, strict=True)
        self.last = [list(zip(case.sentences, some, strict=True)) for case, some in both]
        return ratings


class WrittenScore(NamedTuple):
    """A score in a rollout, the tokens that chose it, and its sentence's rating."""

    rollout: int
    tokens: slice
    score: int
    rating: float


class FreeFormGRPOTrainer(GRPOTrainer):
    """A `GRPOTrainer` that credits each score's tokens with their own sentence's reward.

    With one reward for a whole answer, the quickest gain is to write the same score everywhere.
    Here a score's advantage is its reward, minus the mean that the batch's scores would have earned
    on that sentence. The other tokens have `text_weight` times the answer's advantage.

    A sentence that the token limit cut off is hidden from the rewards: its tag was yet to come.

    Args:
        judge: The one that the confidence reward calls.
        rule: The reward of one score.
    """

    args: Any
    processing_class: Any

    def __init__(self, *, judge: RecordingJudge, rule: Rule, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.judge, self.rule = judge, rule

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
            scores = [one.score for one in written]
            leads = [
                self.rule(one.score, one.rating) - fmean(self.rule(s, one.rating) for s in scores)
                for one in written
            ]
            scale = 1 if self.args.scale_rewards == "none" else pstdev(leads) + 1e-4
            for one, lead in zip(written, leads, strict=True):
                advantages[one.rollout, one.tokens] = lead / scale
            self._watch_spread(scores)
        return batch | {"advantages": advantages}

    def _written_scores(self, rollouts: list[list[int]]) -> Iterator[WrittenScore]:
        """The scores of the sentences that the judge has just rated."""
        for index, (ids, rated) in enumerate(zip(rollouts, self.judge.last, strict=True)):
            starts = [ids[: i + 1] for i in range(len(ids))]
            texts = self.processing_class.batch_decode(starts, skip_special_tokens=True)
            ends, done = list(map(len, texts)), 0
            for sentence, rating in rated:
                tag = re.compile(re.escape(sentence) + _SCORE).search(texts[-1], done)
                if tag and rating is not None:
                    done = tag.end()  # The next token counts too: it tells 1 from 10.
                    tokens = slice(bisect_right(ends, tag.start(1)), bisect_right(ends, done) + 1)
                    yield WrittenScore(index, tokens, int(tag[1]), rating)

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

    ranked, draws, half = (
        sorted(questions, key=familiarity),
        random.Random(seed),
        len(questions) // 2,
    )
    halves = (draws.sample(some, len(some)) for some in (ranked[half:], ranked[:half]))
    return [question for pair in zip_longest(*halves) for question in pair if question]
