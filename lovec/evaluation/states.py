"""The two baselines that are fitted on rated answers: a constant, and a linear probe."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from lovec.backends.local.watching import stack_of
from lovec.backends.local.weights import best_device, default_dtype
from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint, load_tokenizer, loading
from lovec.checkpoints.settings import Settings
from lovec.probing.probe import fit_probe
from lovec.probing.reading import read_cached, value_projections
from lovec.scorers.base import Claim
from lovec.text.prompts import Prompter
from lovec.types.passage import to_passages
from lovec.types.rated import RatedAnswer

_DEPTHS = (0.38, 0.54, 0.66)


class Constant:
    """The mean rating."""

    def __init__(self, train: Sequence[RatedAnswer]) -> None:
        self._mean = fmean(r for row in train for r in row.ratings if r is not None) / 10

    async def score(self, claim: Claim) -> float:
        return self._mean


class LinearProbe:
    """A ridge regression on three middle layers. It scores the answers that it has `read`."""

    def __init__(
        self, model: str, train: Sequence[RatedAnswer], cache: Cache, dtype: str | None = None
    ) -> None:
        checkpoint, device = Checkpoint.find(model), best_device()
        weights, self._cache = checkpoint.weights, cache
        self._scope = [checkpoint.fingerprint(), dtype]
        with loading(f"the model {weights}"):
            self._model = AutoModelForCausalLM.from_pretrained(
                weights, dtype=dtype or default_dtype(device), device_map=device
            )
        values = list(value_projections(self._model).items())
        self._watched = dict(values[int(depth * len(values))] for depth in _DEPTHS)
        _drop_layers_above(self._model, list(self._watched.values())[-1])
        self._prompter = Prompter(Settings(), load_tokenizer(weights))
        ratings = np.array([rating for row in train for rating in row.ratings], dtype=float) / 10
        self._probe = fit_probe(np.concatenate(self._features(train)), ratings)
        self._guesses: dict[tuple[str, ...], float] = {}

    def read(self, rows: Sequence[RatedAnswer]) -> "LinearProbe":
        """Read whole answers, which takes one pass for all their sentences."""
        for row, features in zip(rows, self._features(rows), strict=True):
            asked = row.question, *(passage.text for passage in to_passages(row.passages))
            for i, guess in enumerate(self._probe.predict(features).clip(0, 1).tolist()):
                self._guesses[*asked, *row.texts[: i + 1]] = guess
        return self

    async def score(self, claim: Claim) -> float:
        before = [p.text for p in claim.passages] + [s.text for s in claim.earlier]
        return self._guesses[claim.question, *before, claim.text]

    def _features(self, rows: Sequence[RatedAnswer]) -> list[np.ndarray]:
        readings = read_cached(
            self._model, self._prompter, rows, self._watched, self._cache, self._scope
        )
        return [reading["states"].flatten(1).float().numpy() for reading in readings]


def _drop_layers_above(model: torch.nn.Module, deepest: torch.nn.Module) -> None:
    """They would take a third of the time, and only the states below them are used."""
    _, layers = stack_of(model)
    kept = next(i for i, layer in enumerate(layers, start=1) if deepest in layer.modules())
    del layers[kept:]
