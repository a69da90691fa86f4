"""A fact-checker that runs on a CPU and needs no key."""

from collections.abc import Sequence

from lovec.cache import CacheFolder
from lovec.errors import InputError
from lovec.scorers.base import Claim, Score
from lovec.scorers.checker import NLI_MODEL, Checker, Weights
from lovec.scorers.judge import ScorerJudge
from lovec.scorers.pairs import Features, mean_features

__all__ = ["LocalJudge", "Weights"]


class LocalJudge(ScorerJudge):
    """Rates how much of each sentence the evidence bears out, by the checker. It is for English.

    Args:
        weights: From a sentence's features to its rating. By default, the bundled ones.
        cache: Where ratings are kept.
        device: Where the checker runs.
    """

    name = "local"

    def __init__(
        self,
        weights: Weights | None = None,
        *,
        cache: CacheFolder = True,
        device: str | None = None,
    ) -> None:
        self.weights = weights or Weights.bundled("judge")
        if self.weights.nli_model != NLI_MODEL:
            raise InputError(f"The weights are for {self.weights.nli_model}, not {NLI_MODEL}.")
        super().__init__(_RatingScorer(Checker(device), self.weights), cache=cache)


def with_history(sentences: Sequence[Features]) -> Features:
    """The last sentence's features, and their means over the answer so far, for weights to use."""
    means = {f"answer's {name}": mean for name, mean in mean_features(sentences).items()}
    return {**sentences[-1], **means, "opens the answer": len(sentences) == 1}


class _RatingScorer:
    def __init__(self, checker: Checker, weights: Weights) -> None:
        self._checker, self._weights = checker, weights
        self.fingerprint = checker.fingerprint + weights.model_dump_json()

    def score(self, claim: Claim) -> Score:
        seen = claim.memory.setdefault(self, [])
        seen[len(claim.earlier) :] = [self._checker.features(claim)]
        rating = min(10.0, max(0.0, self._weights(with_history(seen))))
        return Score(rating / 10, kind=self._checker.kind(claim.text))
