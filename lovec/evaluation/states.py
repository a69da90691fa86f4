"""The two baselines that look inside the base model: token probability and a linear probe."""

import base64
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from transformers import AutoModelForCausalLM

from lovec.backends.weights import best_device, default_dtype
from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint, load_tokenizer, loading
from lovec.checkpoints.settings import Settings
from lovec.probing.probe import fit_probe
from lovec.probing.reading import ANSWERS_PER_PASS, read_answers, value_projections
from lovec.text.prompts import Prompter
from lovec.types.rated import RatedAnswer

_BASELINE_DEPTHS = (0.38, 0.54, 0.66)


class BaseStates:
    """Has a model read answers without tags. One pass serves both baselines."""

    def __init__(self, model: str, cache: Cache) -> None:
        self._checkpoint = Checkpoint.find(model)
        self._cache = cache

    def token_probabilities(self, rows: Sequence[RatedAnswer]) -> list[list[float]]:
        """The exponential of each sentence's mean token log-probability."""
        return [np.exp(read["logprobs"]).tolist() for read in self._read(rows)]

    def fit(self, train: Sequence[RatedAnswer]) -> Pipeline:
        """A probe: a ridge regression on three middle layers."""
        ratings = np.array([rating for row in train for rating in row.ratings], dtype=float) / 10
        return fit_probe(np.concatenate(self._features(train)), ratings)

    def guesses(self, probe: Pipeline, rows: Sequence[RatedAnswer]) -> list[list[float]]:
        """A probe's guess for each sentence."""
        return [probe.predict(features).clip(0, 1).tolist() for features in self._features(rows)]

    def _features(self, rows: Sequence[RatedAnswer]) -> list[np.ndarray]:
        return [
            np.frombuffer(base64.b64decode(read["states"]), np.float16)
            .reshape(len(read["logprobs"]), -1)
            .astype(np.float32)
            for read in self._read(rows)
        ]

    def _read(self, rows: Sequence[RatedAnswer]) -> list[dict[str, Any]]:
        return self._cache.map(
            self._compute,
            rows,
            key=lambda row: [row.question, row.context, row.answer, row.texts],
            scope=["states", self._checkpoint.fingerprint(), _BASELINE_DEPTHS],
            chunk=ANSWERS_PER_PASS,
            label="Hidden states",
        )

    def _compute(self, rows: list[RatedAnswer]) -> list[dict[str, Any]]:
        model, prompter = self._model
        values = list(value_projections(model).items())
        watched = dict(values[int(depth * len(values))] for depth in _BASELINE_DEPTHS)
        return [
            {
                "logprobs": reading["sentence_logprobs"],
                "states": base64.b64encode(reading["states"].numpy().tobytes()).decode(),
            }
            for reading in read_answers(model, prompter, rows, watched)
        ]

    @cached_property
    def _model(self) -> tuple[Any, Prompter]:
        weights = self._checkpoint.weights
        device = best_device()
        dtype = default_dtype(device)
        with loading(f"the model {weights}"):
            model = AutoModelForCausalLM.from_pretrained(weights, dtype=dtype, device_map=device)
        return model, Prompter(Settings(), load_tokenizer(weights))
