"""A fact-checker that runs on a CPU and needs no key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from lovec.cache import Place
from lovec.judges.base import Case, Judge, Rating
from lovec.scorers.features import Features, describe_cases
from lovec.scorers.nli import NLI

BUNDLED_WEIGHTS = Path(__file__).parent / "local_weights.json"


class Weights(BaseModel):
    """A linear map from a sentence's features to its 0-10 rating."""

    format_version: Literal[1] = 1
    nli_model: str
    intercept: float
    slopes: dict[str, float]

    def __call__(self, features: Features) -> float:
        rating = self.intercept + sum(slope * features[name] for name, slope in self.slopes.items())
        return min(10.0, max(0.0, rating))


class LocalJudge(Judge):
    """Selects evidence for each sentence, asks an NLI model, and weighs that with word overlap.

    It is for English, and rates every sentence, also one that claims nothing.

    Args:
        weights: By default, the bundled ones, which `recipes/fit_judge.py` made.
        cache: Where the NLI model's verdicts are kept.
    """

    name = "local"

    def __init__(self, weights: Weights | None = None, *, cache: Place = True) -> None:
        self.weights = weights or Weights.model_validate_json(BUNDLED_WEIGHTS.read_bytes())
        self._nli = NLI(self.weights.nli_model, cache)

    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        self.check(cases)
        return [list(map(self.weights, answer)) for answer in describe_cases(cases, self._nli)]
