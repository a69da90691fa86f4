"""The paper's baselines: confidences from a model that was not trained to give any."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean
from typing import cast

from lovec.backends.base import OpenSession
from lovec.backends.view import Model
from lovec.errors import InputError, ScoreError
from lovec.scorers.asking import AskingScorer
from lovec.scorers.base import Claim, Scorer
from lovec.scorers.consistency import ConsistencyScorer
from lovec.scorers.pairs import Features

BASELINES = ("token-probability", "p-true", "verbalized", "luq")


def make_baseline(
    name: str, model: Model, luq_samples: int = 5, device: str | None = None
) -> Scorer:
    """One of `BASELINES` on a model, which sees no tags and is asked for none."""
    model = Model(model.backend, model.prompter.changed(instruction=""))
    match name:
        case "token-probability":
            return TokenProbability(model)
        case "p-true" | "verbalized":
            return AskingScorer(model, "yes_no" if name == "p-true" else "graded")
        case "luq":
            return LUQ(model, samples=luq_samples, device=device)
    raise InputError(f"There is no baseline {name!r}. Choose from: {', '.join(BASELINES)}.")


class TokenProbability:
    """The exponential of the mean log-probability of the sentence's tokens."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model.backend.session(), OpenSession):
            raise InputError(
                "token-probability needs a model in this process, on the transformers or 4bit "
                "backend. With a server or vLLM, choose p-true, verbalized or luq."
            )
        self.model = model

    async def score(self, claim: Claim) -> float:
        view, (_, prompter, _) = claim.view(self.model), self.model
        assert prompter.tokenizer is not None
        sentence = prompter.escape(claim.text)
        text = view.transcript(prompter.escape(claim.prefix) + sentence).text
        read = prompter.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        start = bisect_right([end for _, end in read["offset_mapping"]], len(text) - len(sentence))
        session = cast(OpenSession, view.session)
        if not (logprobs := await session.token_logprobs(tuple(read["input_ids"]), start)):
            raise ScoreError("An empty sentence has no token probability.")
        return min(1.0, math.exp(fmean(logprobs)))


class LUQ(ConsistencyScorer):
    """The mean of P(entailment) / (P(entailment) + P(contradiction)) over samples of the answer."""

    tokens_at_once = 120

    def confidence(self, verdicts: Sequence[Features]) -> float:
        return fmean(1 / (1 + math.exp(v["contradiction"] - v["entailment"])) for v in verdicts)
