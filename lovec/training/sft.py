"""Supervised fine-tuning of a LoRA adapter on rated answers."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    import numpy as np
    import torch
    from datasets import Dataset
    from peft import LoraConfig, get_peft_model
    from tqdm.auto import tqdm
    from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
    from transformers.trainer_utils import get_last_checkpoint
    from trl import SFTConfig, SFTTrainer

    from lovec.training.probe import FOLDS, held_out_guesses, probe_direction

from lovec.candidates import CandidateTree
from lovec.prompts import Prompter
from lovec.rated import RatedAnswer, read_rated
from lovec.settings import Settings
from lovec.tags import SCORE_ENDINGS, SCORE_PREFIX
from lovec.training.examples import Example, ExampleCollator
from lovec.training.export import save_adapter
from lovec.training.losses import score_logprobs, score_losses, text_divergence
from lovec.training.reading import Reading, read_answers, tokenize_answer

logger = logging.getLogger(__name__)

_ANSWERS_PER_PASS = 3
_ANSWERS_PER_FILE = 60
_PROBE_DEPTHS = (0.5, 0.57, 0.63, 0.69)
_MODEL_INPUTS = ("input_ids", "position_ids", "attention_mask", "logits_to_keep")


@dataclass
class ScoreSFTConfig(SFTConfig):
    """TRL's `SFTConfig` with what `train_sft` adds. docs/training.md explains each field."""

    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    data: list[str] = field(default_factory=lambda: ["data/answers.jsonl"])
    resume: bool = False
    lora_rank: int = 8
    lora_from_depth: float = 0.5
    probe_share: float = 0.5
    squared_error_weight: float = 10.0
    text_weight: float = 3.0
    prose_share: float = 0.33

    remove_unused_columns: bool = False
    activation_checkpointing: bool | None = False
    bf16: bool = False

    def __post_init__(self) -> None:
        for name in ("lora_from_depth", "probe_share", "prose_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {getattr(self, name)}.")
        if self.lora_rank < 2:
            raise InputError("lora_rank must be 2 or more: two ranks start as probes.")
        self.dataset_kwargs = {"skip_prepare_dataset": True}
        if "activation_checkpointing" not in SFTConfig.__dataclass_fields__:  # transformers < 5.23
            self.gradient_checkpointing = bool(self.activation_checkpointing)
        super().__post_init__()  # type: ignore[no-untyped-call]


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


def train_sft(config: ScoreSFTConfig) -> Path:
    """Train an adapter on the `train` split of `config.data`; return the folder that holds it."""
    output = Path(str(config.output_dir))
    with config.main_process_first(desc="the check of the output folder"):
        if not config.resume and output.exists() and any(output.iterdir()):
            raise InputError(f"{output} is not empty. Pass --resume, or another --output_dir.")
    rows = read_rated(config.data, "train")

    settings = Settings(base_model=config.model)
    tokenizer = AutoTokenizer.from_pretrained(config.model)
    prompter = Prompter(settings, tokenizer)
    rows = _usable(rows, prompter, config.max_length)
    dtype = torch.bfloat16 if config.bf16 else torch.float32
    base: Any = AutoModelForCausalLM.from_pretrained(config.model, dtype=dtype)
    base.to(config.device)
    values = {name: module for name, module in base.named_modules() if name.endswith(".v_proj")}
    if not values:
        raise InputError(f"{config.model} has no v_proj modules, which this recipe builds on.")

    with config.main_process_first(desc="reading the answers"):
        readings = _read_all(base, prompter, rows, values, output / "readings")
    states = torch.cat([reading["states"] for reading in readings])
    ratings = np.array([s.factuality for row in rows for s in row.sentences], dtype=float) / 10
    examples = _examples(rows, readings, states, ratings, config.probe_share)

    set_seed(config.seed)
    layers = range(min(int(config.lora_from_depth * len(values)), len(values) - 1), len(values))
    model = _add_lora(base, list(values), layers, config.lora_rank, states, ratings)
    scores = CandidateTree.build(tokenizer, "." + SCORE_PREFIX, SCORE_ENDINGS)
    trainer = ScoreSFTTrainer(
        scores=scores,
        model=model,
        args=config,
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"example": range(len(examples))}),
        data_collator=ExampleCollator(examples, prompter, scores, config.prose_share, dtype),
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(output))
    if trainer.is_world_process_zero():
        save_adapter(model, settings, output, answers=len(rows))
    return output


def _usable(rows: list[RatedAnswer], prompter: Prompter, limit: int | None) -> list[RatedAnswer]:
    """The rows within the length limit, if they are enough to train on."""
    fitting = [
        row
        for row in rows
        if limit is None or len(tokenize_answer(prompter, row, row.answer)[0]) <= limit
    ]
    if left_out := len(rows) - len(fitting):
        logger.warning("%d answers are longer than max_length=%d: left out.", left_out, limit)
    rated = sum(any(s.factuality is not None for s in row.sentences) for row in fitting)
    if rated < FOLDS:
        raise InputError(f"Training needs {FOLDS} rated answers or more; there are {rated}.")
    return fitting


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
                read_answers(base, prompter, part[i : i + _ANSWERS_PER_PASS], watched)
                for i in range(0, len(part), _ANSWERS_PER_PASS)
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


def _add_lora(
    base: Any,
    values: list[str],
    layers: range,
    rank: int,
    states: torch.Tensor,
    ratings: np.ndarray,
) -> Any:
    """Add an adapter whose value projections start out reading the probes' directions.

    What the model knows then only has to be carried to the score, not found as well.
    """
    projections = ["q", "k", "v", "o", "gate", "up", "down"]
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules=[f"{name}_proj" for name in projections],
        layers_to_transform=list(layers),
    )
    model = get_peft_model(base, lora)
    for layer in layers:
        reader = base.get_submodule(values[layer]).lora_A["default"].weight.data
        for view in range(states.shape[2]):
            reader[view] = probe_direction(states[:, layer, view], ratings)
    return model
