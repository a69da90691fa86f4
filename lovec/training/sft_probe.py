"""The default SFT method, in which linear probes start the adapter and smooth its targets."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from datasets import Dataset
from trl import SFTTrainer

from lovec.backends.local.transformers import TransformersBackend
from lovec.backends.view import Model
from lovec.cache import Cache
from lovec.errors import InputError
from lovec.probing.packing import attention_windows
from lovec.probing.probe import FOLDS, held_out_guesses, probe_direction
from lovec.probing.reading import Reading, read_cached, value_projections
from lovec.text.candidates import CandidateTree
from lovec.training.examples import Example, ExampleCollator
from lovec.training.losses import score_logprobs, score_losses, score_tree, text_divergence
from lovec.training.run import Run
from lovec.training.start import Start, upper_layers
from lovec.training.varied import VariedPrompt, answer_plainly, read_prompts
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer

if TYPE_CHECKING:
    from lovec.training.sft import ScoreSFTConfig

_PROBE_DEPTHS = (0.5, 0.57, 0.63, 0.69)
_MODEL_INPUTS = ("input_ids", "position_ids", "attention_mask", "logits_to_keep")


class ScoreSFTTrainer(SFTTrainer):
    """An `SFTTrainer` for the batches of `ExampleCollator`."""

    args: ScoreSFTConfig

    def __init__(self, *, scores: CandidateTree, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scores = scores
        self.model_accepts_loss_kwargs = False  # The loss is a mean: let Trainer scale it.

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        outputs = model(**{name: inputs[name] for name in _MODEL_INPUTS}, use_cache=False)
        logprobs = outputs.logits[0].float().log_softmax(dim=-1)
        by_token = text_divergence(
            logprobs[inputs["text_at"]], inputs["text_ids"], inputs["text_logprobs"]
        )
        text = (by_token * torch.where(inputs["is_layout"], self.args.layout_weight, 1.0)).mean()
        divergence, squared_error = (
            losses.sum() / max(len(losses), 1)
            for losses in score_losses(
                score_logprobs(logprobs[inputs["score_at"]], self.scores), inputs["score_targets"]
            )
        )
        terms = {"text_kl": text, "score_kl": divergence, "squared_error": squared_error}
        for name, term in terms.items():
            self._metrics["train"][name].append(term.item())
        loss = (
            divergence
            + self.args.squared_error_weight * squared_error
            + self.args.text_weight * text
        )
        return (loss, outputs) if return_outputs else loss


def probe_trainer(
    config: ScoreSFTConfig, start: Start, rows: list[RatedAnswer], run: Run
) -> SFTTrainer:
    """A trainer whose value projections start out reading the probes' directions.

    What the model knows then only has to be carried to the score, not found as well.
    """
    if len(rows) < FOLDS:
        raise InputError(f"Training needs {FOLDS} rated answers or more; there are {len(rows)}.")
    prompts = read_prompts(config.varied_prompts, "train") if config.varied_prompts else []
    base = start.load_base()
    values, windows = value_projections(base), attention_windows(base)
    run.claim()
    cache, scope = Cache(run.folder / "readings"), [start.checkpoint.fingerprint(), config.bf16]
    with config.main_process_first(desc="reading the answers"):
        readings = read_cached(base, start.prompter, rows, values, cache, scope)
        varied = _varied_examples(config, start, base, prompts, cache, scope) if prompts else []
    states = torch.cat([reading["states"] for reading in readings])
    ratings = np.array([rating for row in rows for rating in row.ratings], dtype=float) / 10
    examples = _examples(rows, readings, states, ratings, config.probe_share)
    if (count := max(1, round(config.rated_share * len(examples)))) < len(examples):
        examples = random.Random(config.seed).sample(examples, count)
    examples += varied

    if start.checkpoint.adapter is None:
        model = _add_probing_lora(config, start, base, states, ratings)
    else:
        model = start.add_own_adapter(base)
    scores = score_tree(start.tokenizer)
    return ScoreSFTTrainer(
        scores=scores,
        model=model,
        args=config,
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_dict({"example": range(len(examples))}),
        data_collator=ExampleCollator(
            examples,
            start.prompter,
            scores,
            config.prose_share,
            base.dtype,
            windows,
            hold_layout=bool(prompts),
        ),
    )


def _add_probing_lora(
    config: ScoreSFTConfig, start: Start, base: Any, states: torch.Tensor, ratings: np.ndarray
) -> Any:
    """A new adapter on the upper layers, with a probe in the first ranks of each `v_proj`."""
    names = list(value_projections(base))
    model = start.add_lora(base, config.lora_from_depth)
    for layer in upper_layers(base, config.lora_from_depth):
        reader = base.get_submodule(names[layer]).lora_A["default"].weight.data
        for view in range(states.shape[2]):
            reader[view] = probe_direction(states[:, layer, view], ratings)
    return model


def _varied_examples(
    config: ScoreSFTConfig,
    start: Start,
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
    rows = start.usable(answers, config.max_length, rated=False)
    one_layer = dict([value_projections(base).popitem()])
    readings = read_cached(base, start.prompter, rows, one_layer, cache, scope)
    draws = random.Random(config.seed)
    return [
        Example(row, reading, [draws.random() for _ in row.sentences], [None] * len(row.sentences))
        for row, reading in zip(rows, readings, strict=True)
    ]


def _families(rows: list[RatedAnswer]) -> list[int]:
    """A number for each row. Twins share theirs: a probe that saw one would misjudge the other."""
    first: dict[object, int] = {}
    numbers = [first.setdefault((row.question, row.context), i) for i, row in enumerate(rows)]
    return numbers if len(first) >= FOLDS else list(range(len(rows)))


def _examples(
    rows: list[RatedAnswer],
    readings: list[Reading],
    states: torch.Tensor,
    ratings: np.ndarray,
    probe_share: float,
) -> list[Example]:
    """Examples whose targets are the ratings, smoothed toward a probe's held-out guesses."""
    layers = sorted({int(depth * states.shape[1]) for depth in _PROBE_DEPTHS})
    groups = np.array([i for i, row in enumerate(rows) for _ in row.sentences])
    guesses = held_out_guesses(states[:, layers], ratings, np.array(_families(rows))[groups])
    targets = probe_share * guesses + (1 - probe_share) * ratings
    return [
        Example(
            row,
            reading,
            guesses[groups == i].tolist(),
            [None if np.isnan(target) else float(target) for target in targets[groups == i]],
        )
        for i, (row, reading) in enumerate(zip(rows, readings, strict=True))
    ]
