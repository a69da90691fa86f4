"""The default SFT method, in which linear probes start the adapter and smooth its targets."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from datasets import Dataset
from tqdm.auto import tqdm
from trl import SFTTrainer

from lovec.errors import InputError
from lovec.probing.probe import FOLDS, held_out_guesses, probe_direction
from lovec.probing.reading import ANSWERS_PER_PASS, Reading, read_answers, value_projections
from lovec.text.candidates import CandidateTree
from lovec.text.prompts import Prompter
from lovec.training.examples import Example, ExampleCollator
from lovec.training.losses import score_logprobs, score_losses, score_tree, text_divergence
from lovec.training.run import Run
from lovec.training.start import Start
from lovec.types.rated import RatedAnswer

if TYPE_CHECKING:
    from lovec.training.sft import ScoreSFTConfig

_ANSWERS_PER_FILE = 60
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
        text = text_divergence(
            logprobs[inputs["text_at"]], inputs["text_ids"], inputs["text_logprobs"]
        ).mean()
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
    base = start.load_base()
    values = value_projections(base)
    run.claim()
    with config.main_process_first(desc="reading the answers"):
        readings = _read_all(base, start.prompter, rows, values, run.folder / "readings")
    states = torch.cat([reading["states"] for reading in readings])
    ratings = np.array([rating for row in rows for rating in row.ratings], dtype=float) / 10
    examples = _examples(rows, readings, states, ratings, config.probe_share)

    layers = range(min(int(config.lora_from_depth * len(values)), len(values) - 1), len(values))
    model = start.add_lora(base, layers)
    for layer in layers:
        reader = base.get_submodule(list(values)[layer]).lora_A["default"].weight.data
        for view in range(states.shape[2]):
            reader[view] = probe_direction(states[:, layer, view], ratings)
    scores = score_tree(start.tokenizer)
    return ScoreSFTTrainer(
        scores=scores,
        model=model,
        args=config,
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_dict({"example": range(len(examples))}),
        data_collator=ExampleCollator(
            examples, start.prompter, scores, config.prose_share, base.dtype
        ),
    )


def _read_all(
    base: Any, prompter: Prompter, rows: list[RatedAnswer], watched: dict[str, Any], folder: Path
) -> list[Reading]:
    """Read every answer, in parts that are kept on disk so that a stopped run loses little."""
    folder.mkdir(parents=True, exist_ok=True)
    readings: list[Reading] = []
    for start in tqdm(range(0, len(rows), _ANSWERS_PER_FILE), desc="Reading the answers"):
        part = rows[start : start + _ANSWERS_PER_FILE]
        key = prompter.settings.model_dump_json() + "".join(row.model_dump_json() for row in part)
        file = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.pt"
        if not file.exists():
            passes = (
                read_answers(base, prompter, part[i : i + ANSWERS_PER_PASS], watched)
                for i in range(0, len(part), ANSWERS_PER_PASS)
            )
            torch.save([reading for read in passes for reading in read], file.with_suffix(".tmp"))
            file.with_suffix(".tmp").replace(file)
        readings += torch.load(file)
    return readings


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
    guesses = held_out_guesses(states[:, layers], ratings, groups)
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
