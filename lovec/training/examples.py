"""Training examples: tagged answers, with a target for each score and for the text around it."""

import math
import random
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from lovec.probing.packing import PrefixTree, Windows
from lovec.probing.reading import TOP_TOKENS, Reading, tokenize_answer
from lovec.text.candidates import CandidateTree
from lovec.text.prompts import Prompter
from lovec.text.tags import SCORE_PREFIX
from lovec.training.pairs import write_tags
from lovec.types.rated import RatedAnswer

_LAYOUT = re.compile(r"(?:\A|\n|</confidence>)(?:(?!<confidence>)[\W\d_])*")
"""From a line's start or a tag's end to the next letter: list numbers, bullets, fences."""


@dataclass(frozen=True)
class Example:
    """An answer with all that the loss needs.

    Attributes:
        guesses: For each sentence, a prediction from 0 to 1 made without seeing its rating.
        targets: For each sentence, the confidence to learn, or None if it has no rating.
    """

    row: RatedAnswer
    reading: Reading
    guesses: list[float]
    targets: list[float | None]


class _Target(NamedTuple):
    """The next-token distribution that a position should have."""

    at: int
    ids: torch.Tensor
    logprobs: torch.Tensor
    is_layout: bool


class ExampleCollator:
    """Packs examples into one row of model inputs and says what each position should predict.

    The scores written into the text are drawn around the guesses, never taken from the ratings:
    a model that sees true earlier scores learns to copy them, and has none at inference.

    Besides the model's inputs, a batch holds:
        text_at, text_ids, text_logprobs: Rows of the logits that predict text, and the next-token
            distribution for each: the base model's in prose, the fixed token in a tag.
        is_layout: Which of those choose a list number, other layout, or the first word after it.
        score_at: (rated sentence, fork) rows of the logits at which a score is chosen.
        score_targets: The confidence to learn for each rated sentence.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        prompter: Prompter,
        scores: CandidateTree,
        prose_share: float,
        dtype: torch.dtype,
        windows: Windows | None = None,
        *,
        hold_layout: bool = False,
    ) -> None:
        self.examples = examples
        self.prompter = prompter
        self.forks = list(scores.forks)
        assert prompter.tokenizer is not None
        # Some tokenizers join the space to the digit, so that the choice comes before it.
        space_is_apart = str(prompter.tokenizer.decode(list(scores.prompt))).endswith(" ")
        self.to_fork = len(SCORE_PREFIX if space_is_apart else SCORE_PREFIX.rstrip())
        self.prose_share = prose_share
        self.dtype = dtype
        self.windows = windows
        self.hold_layout = hold_layout

    def __call__(self, items: Sequence[dict[str, int]]) -> dict[str, Any]:
        tree = PrefixTree()
        text: list[_Target] = []
        score_at, score_targets = [], []
        for example in (self.examples[item["example"]] for item in items):
            tagged, tags = write_tags(example.row, list(map(_draw_score, example.guesses)))
            if not example.row.is_rated:  # Its unfinished end, often code, is held as well.
                tagged += example.row.answer[
                    max((s.end for s in example.row.sentences), default=0) :
                ]
            ids, ends = tokenize_answer(self.prompter, example.row, tagged)
            places = tree.add(ids)
            text += self._prose(example, tagged, tags, ends, places)
            for (start, end), target in zip(tags, example.targets, strict=True):
                first, fork, last = (
                    bisect_right(ends, at) - 1 for at in (start, start + self.to_fork, end)
                )
                for i in range(first, last):
                    if i < fork or tuple(ids[fork + 1 : i + 1]) not in self.forks:
                        text.append(_certain(places[i], ids[i + 1]))
                if target is not None:
                    score_at.append(tree.add_forks(self.forks, after=places[fork]))
                    score_targets.append(target)

        text_at, text_ids, text_logprobs, is_layout = zip(*text, strict=True)
        wanted = torch.tensor([*text_at, *(place for forks in score_at for place in forks)])
        kept, rows = wanted.unique(return_inverse=True)
        return {
            **tree.inputs(self.dtype, self.windows),
            "logits_to_keep": kept,
            "text_at": rows[: len(text_at)],
            "text_ids": torch.stack(text_ids),
            "text_logprobs": torch.stack(text_logprobs),
            "is_layout": torch.tensor(is_layout),
            "score_at": rows[len(text_at) :].view(-1, len(self.forks)),
            "score_targets": torch.tensor(score_targets),
        }

    def _prose(
        self,
        example: Example,
        tagged: str,
        tags: list[tuple[int, int]],
        ends: list[int],
        places: list[int],
    ) -> list[_Target]:
        """Tokens that should predict what the base model does at the same point without tags.

        Those that end a tag are always taken: they decide whether the answer goes on. So are all
        of an unrated answer's and, with `hold_layout`, those up to the first word of a line or
        after a tag. Without a loss there, the model takes the dot of "3." for a sentence's end.
        """
        reading = example.reading
        untagged = {place: i for i, place in enumerate(_places(reading["ends"]))}
        layout = {at for m in _LAYOUT.finditer(tagged) for at in range(m.start(), m.end() + 1)}
        always = {end for _, end in tags}
        if not example.row.is_rated:
            always.update(ends)
        elif self.hold_layout:
            always.update(layout)
        chosen = []
        for i, (end, rest) in enumerate(_places(ends)):
            if any(start <= end < stop for start, stop in tags):
                continue
            in_tags = sum(stop - start for start, stop in tags if stop <= end)
            j = untagged.get((end - in_tags, rest))
            if j is not None and (end in always or random.random() < self.prose_share):
                top = reading["top_ids"][j], reading["top_logprobs"][j]
                chosen.append(_Target(places[i], *top, is_layout=end in layout))
        return chosen


def _places(ends: list[int]) -> list[tuple[int, int]]:
    """Each token's end, and how many more tokens end there: a character may take several."""
    return [(end, bisect_right(ends, end) - 1 - i) for i, end in enumerate(ends)]


def _draw_score(guess: float) -> int:
    return sum(random.random() < guess for _ in range(10))


def _certain(at: int, token: int) -> _Target:
    logprobs = torch.tensor([0.0] + [-math.inf] * (TOP_TOKENS - 1))
    return _Target(at, torch.full((TOP_TOKENS,), token), logprobs, is_layout=False)
