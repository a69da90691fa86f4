"""The default SFT method, in which linear probes start the adapter and smooth its targets."""

import random
import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from lovec.backends.local.transformers import TransformersBackend
from lovec.backends.view import Model
from lovec.cache import Cache
from lovec.errors import InputError
from lovec.fitting.regression import ridge
from lovec.text.prompts import Prompter
from lovec.training.fixed_text import FixedTextTrainer, NextToken
from lovec.training.losses import supervised_loss
from lovec.training.packing import attention_windows
from lovec.training.pairs import TaggedAnswer
from lovec.training.sft_config import ScoreSFTConfig
from lovec.training.starting_model import StartingModel, upper_layers
from lovec.training.teacher import Lesson, read_lessons, value_projections
from lovec.training.varied import VariedPrompt, answer_plainly, read_prompts
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer

_LEAST_QUESTIONS = 5
_PROBE_DEPTHS = (0.5, 0.57, 0.63, 0.69)
_LAYOUT = re.compile(r"(?:\A|\n|</confidence>)(?:(?!<confidence>)[\W\d_])*")
"""From a line's start or a tag's end to the next letter: list numbers, bullets, fences."""


class Example(NamedTuple):
    """An answer with all that the loss needs.

    Attributes:
        guesses: For each sentence, a prediction from 0 to 1 made without seeing its rating.
        targets: For each sentence, the score to learn, or None if it has no rating.
    """

    row: RatedAnswer
    lesson: Lesson
    guesses: list[float]
    targets: Sequence[float | None]


class ProbeTaughtTrainer(FixedTextTrainer):
    """Learns smoothed scores, and holds the prose to the base model's next-token distributions."""

    def __init__(
        self, model: Any, args: ScoreSFTConfig, prompter: Prompter, examples: Sequence[Example]
    ) -> None:
        loss = partial(supervised_loss, squared_error_weight=args.squared_error_weight, smooth=True)
        super().__init__(model, args, prompter, [example.row for example in examples], loss)
        self.examples = examples

    def scores_for(self, index: int) -> tuple[list[int], Sequence[float | None]]:
        """Return scores that are drawn around the probe's guesses, and the scores to learn."""
        _, _, guesses, targets = self.examples[index]
        return [sum(random.random() < guess for _ in range(10)) for guess in guesses], targets

    def prose_targets(self, index: int, answer: TaggedAnswer) -> dict[int, NextToken]:
        """Return what the base model predicts at some points of the answer without its tags.

        The tokens that end a tag are always taken: they decide whether the answer goes on. So are
        all of an unrated answer's and, with `varied_prompts`, those up to the first word of a line
        or after a tag. Without a loss there, the model takes the dot of "3." for a sentence's end.
        """
        (row, lesson, _, _), tags = self.examples[index], answer.tags
        untagged = {place: i for i, place in enumerate(_places(lesson["ends"]))}
        layout = {i for m in _LAYOUT.finditer(answer.text) for i in range(m.start(), m.end() + 1)}
        always = {end for _, end in tags}
        if not row.is_rated:
            always.update(answer.ends)
        elif self.args.varied_prompts:
            always.update(layout)
        chosen = {}
        for i, (end, rest) in enumerate(_places(answer.ends)):
            if any(start <= end < stop for start, stop in tags):
                continue
            in_tags = sum(stop - start for start, stop in tags if stop <= end)
            j = untagged.get((end - in_tags, rest))
            if j is not None and (end in always or random.random() < self.args.prose_share):
                weight = self.args.layout_weight if end in layout else 1.0
                chosen[i] = NextToken(lesson["top_ids"][j], lesson["top_logprobs"][j], 1, weight)
        return chosen


def probe_trainer(
    config: ScoreSFTConfig, start: StartingModel, rows: list[RatedAnswer]
) -> ProbeTaughtTrainer:
    """Return a trainer whose value projections start out reading the probes' directions.

    What the model knows then only has to be carried to the score, not found as well.
    """
    if len(rows) < _LEAST_QUESTIONS:
        raise InputError(
            f"Training needs {_LEAST_QUESTIONS} rated answers or more; there are {len(rows)}."
        )
    prompts = read_prompts(config.varied_prompts, "train") if config.varied_prompts else []
    base = start.load_base()
    attention_windows(base)  # Refuses a model that can't be trained so, before the reading.
    cache = Cache(Path(str(config.output_dir), "readings"))
    scope = [start.checkpoint.fingerprint(), config.bf16]
    with config.main_process_first(desc="reading the answers"):
        lessons = read_lessons(base, start.prompter, rows, cache, scope)
        varied = _varied_examples(config, start, base, prompts, cache, scope) if prompts else []
    states = np.stack([views for lesson in lessons for views in lesson["states"]])
    ratings = np.array([rating for row in rows for rating in row.ratings], dtype=float) / 10
    answers = np.array([i for i, row in enumerate(rows) for _ in row.sentences])
    fit = partial(
        ridge,
        targets=np.nan_to_num(ratings),
        groups=np.array(_families(rows))[answers],
        weights=np.isfinite(ratings).astype(float),
    )

    layers = sorted({int(depth * states.shape[1]) for depth in _PROBE_DEPTHS})
    guesses = fit(states[:, layers].reshape(len(states), -1)).held_out.clip(0.02, 0.98)
    targets = 10 * (config.probe_share * guesses + (1 - config.probe_share) * ratings)
    examples = [
        Example(
            row,
            lesson,
            guesses[answers == i].tolist(),
            [None if np.isnan(target) else float(target) for target in targets[answers == i]],
        )
        for i, (row, lesson) in enumerate(zip(rows, lessons, strict=True))
    ]
    if (count := max(1, round(config.rated_share * len(examples)))) < len(examples):
        examples = random.Random(config.seed).sample(examples, count)

    model = start.add_adapter(base, config.lora_from_depth)
    for layer in () if start.checkpoint.adapter else upper_layers(base, config.lora_from_depth):
        reader = value_projections(base)[layer].lora_A["default"].weight.data
        for view, features in enumerate(states[:, layer].swapaxes(0, 1).astype(np.float32)):
            reader[view] = _direction(features, fit(features).weights)
    return ProbeTaughtTrainer(model, config, start.prompter, examples + varied)


def _direction(features: np.ndarray, weights: np.ndarray) -> torch.Tensor:
    """A vector whose product with a state tracks a probe, with mean 0 and variance 1.

    A LoRA matrix has no bias, so the mean goes into the features that vary least beside their own.
    """
    slopes, mean = weights[:-1], features.mean(axis=0)
    steady = mean / (features.var(axis=0) + 1e-6)
    direction = slopes - steady * (slopes @ mean) / (steady @ mean + 1e-6)
    return torch.from_numpy(direction / ((features @ direction).std() + 1e-6))


def _varied_examples(
    config: ScoreSFTConfig,
    start: StartingModel,
    base: Any,
    prompts: list[VariedPrompt],
    cache: Cache,
    scope: object,
) -> list[Example]:
    """The base model's own answers, greedy and sampled, with tags but no scores to learn.

    Their scores are drawn at random, since the prose must hold whatever they are.
    """
    greedy = Decoding(max_new_tokens=config.varied_tokens)
    sampled = greedy.model_copy(update={"temperature": 0.7, "seed": config.seed})
    with TransformersBackend.borrowing(base, start.tokenizer) as backend:
        model = Model(backend, start.prompter)
        answers = [
            answer
            for decoding in (greedy, sampled)
            for answer in answer_plainly(model, prompts, decoding, cache, scope)
        ]
    rows = start.usable(answers, rated=False)
    lessons = read_lessons(base, start.prompter, rows, cache, scope)
    draws = random.Random(config.seed)
    return [
        Example(row, lesson, [draws.random() for _ in row.sentences], row.ratings)
        for row, lesson in zip(rows, lessons, strict=True)
    ]


def _families(rows: list[RatedAnswer]) -> list[int]:
    """A number for each row. Twins share theirs: a probe that saw one would misjudge the other."""
    known: dict[object, int] = {}
    numbers = [known.setdefault((row.question, row.context), len(known)) for row in rows]
    return numbers if len(known) >= _LEAST_QUESTIONS else list(range(len(rows)))


def _places(ends: list[int]) -> list[tuple[int, int]]:
    """Each token's end, and how many more tokens end there: a character may take several."""
    return [(end, bisect_right(ends, end) - 1 - i) for i, end in enumerate(ends)]
