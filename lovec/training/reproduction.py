"""The paper's pipeline as a plan of training runs, and the choice among them on dev."""

import gc
import json
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

import torch
import yaml
from pydantic import BaseModel, ConfigDict, Field
from scipy.stats import linregress

from lovec.backends.local.weights import cpu_has_bfloat16
from lovec.cache import Cache
from lovec.checkpoints.settings import SETTINGS_FILE
from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.model import ConfidenceLM
from lovec.training.methods import TRAINERS
from lovec.training.run import RUN_FILE, last_checkpoint
from lovec.types.rated import RatedAnswer
from lovec.types.records import read_text, validate

SFT, FREE_FORM, PROBE_TAUGHT = "sft", "grpo_free", "probe_taught"
_METHODS = {"dpo": "dpo", "orpo": "orpo", "grpo": "grpo", FREE_FORM: "grpo"}

Fields = dict[str, Any]


class Plan(BaseModel):
    """A file like `recipes/configs/reproduce.yaml`. Its runs go into the current folder."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    format_version: Literal[1]
    model: str
    data: list[str]
    tuning_share: float = Field(default=0.2, gt=0, lt=1)
    tuning_answers: int | None = Field(default=None, gt=0)
    every_run: Fields = {}
    sft: Fields
    dpo: Fields | None = None
    orpo: Fields | None = None
    grpo: Fields | None = None
    grpo_free: Fields | None = None
    probe_taught: Fields | None = None
    evaluate: list[str] = []

    @classmethod
    def read(cls, file: str | Path) -> Self:
        """Read YAML."""
        try:
            return validate(str(file), yaml.safe_load(read_text(own_or_bundled(file))), cls)
        except yaml.YAMLError as error:
            raise InputError(f"{file} is not YAML: {error}") from error

    def runs(self, stage: str, **more: Any) -> dict[str, Fields]:
        """A stage's configs by folder: one for each learning rate, and none if it is left out."""
        if (own := getattr(self, stage)) is None:
            return {}
        start = SFT if stage in _METHODS else self.model
        fields = {**_hardware(), **self.every_run, **own, **more, "model": start, "data": self.data}
        rates = fields.pop("learning_rate", None)
        try:
            if isinstance(rates, list):
                named = {f"{stage}-{float(rate):g}": float(rate) for rate in rates}
            else:
                named = {stage: float(rates)}
            runs = {
                name: {**fields, "learning_rate": rate, "output_dir": name, "resume": True}
                for name, rate in named.items()
            }
            for run in runs.values():
                TRAINERS[_METHODS.get(stage, SFT)][0](**run)
        except (TypeError, ValueError) as error:
            raise InputError(f"Bad plan for {stage} or its learning_rate. {error}") from error
        if stage == SFT and list(runs) != [SFT]:
            raise InputError("sft takes one learning_rate: the other methods start from it.")
        return runs


def finish_best(
    stage: str, runs: dict[str, Fields], share: float, dev: list[RatedAnswer], cache: Cache
) -> tuple[str, dict[str, float]]:
    """Train each run for a share of its steps, and the best on dev to the end.

    Returns:
        That run's folder, and each run's Brier score at the pause. A single run has no pause.
    """

    def try_out(names: list[str]) -> list[float]:
        return [brier(_train(stage, {**runs[name], "pause_at": share}), dev) for name in names]

    tried = list(runs) if len(runs) > 1 else []
    errors = dict(zip(tried, cache.map(try_out, tried, scope="tuning", chunk=1), strict=True))
    best = min(runs, key=lambda name: errors.get(name, 0))
    finish_run(stage, runs[best])
    return best, errors


def _train(stage: str, fields: Fields) -> Path:
    print(f"Training {fields['output_dir']}")
    kind, train = TRAINERS[_METHODS.get(stage, SFT)]
    folder: Path = train(kind(**fields))
    gc.collect()  # A trainer holds its model in reference cycles.
    return folder


def finish_run(stage: str, fields: Fields) -> None:
    """Train, or go on training, unless the adapter is there: its settings are written last."""
    folder = Path(fields["output_dir"])
    if not (folder / SETTINGS_FILE).exists():
        _train(stage, fields)
    elif json.loads((folder / RUN_FILE).read_bytes()).get("evidence") != fields.get("evidence"):
        raise InputError(f"{folder.resolve()} was trained with other evidence. Move it away first.")


def brier(folder: Path, rows: list[RatedAnswer]) -> float:
    """An adapter's mean squared error on rated answers."""
    lm = ConfidenceLM.from_pretrained(folder)
    answers = lm.tag_batch(
        [row.question for row in rows],
        [row.texts for row in rows],
        contexts=[row.passages for row in rows],
    )
    lm.close()
    pairs = (row.pair(s.confidence for s in a) for row, a in zip(rows, answers, strict=True))
    return fmean((said - true) ** 2 for some in pairs for said, true in some)


def describe_rollouts(folder: str) -> str:
    """How many of a free-form run's rollouts finished, and whether its reward has a trend."""
    checkpoint = last_checkpoint(Path(folder))
    state = json.loads(Path(checkpoint, "trainer_state.json").read_bytes()) if checkpoint else {}
    log = [entry for entry in state.get("log_history", []) if entry.get("reward") is not None]
    if len(log) < 3:
        return f"{folder}: too few steps are logged to show a trend."
    finished = 1 - fmean(entry["completions/clipped_ratio"] for entry in log)
    line = linregress([entry["step"] for entry in log], [entry["reward"] for entry in log])
    return (
        f"{folder}: {finished:.0%} of the rollouts finished. The reward moved by {line.slope:+.3g} "
        f"a step, with a standard error of {line.stderr:.2g}."
    )


def _hardware() -> Fields:
    """A GPU if there is one, and bfloat16 where the processor has instructions for it."""
    if torch.cuda.is_available():
        return {"bf16": torch.cuda.is_bf16_supported(including_emulation=False)}
    return {"use_cpu": True, "bf16": cpu_has_bfloat16()}
