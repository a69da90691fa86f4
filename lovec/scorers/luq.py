"""LUQ: a sentence's confidence is its mean support by other samples of the answer."""

import math
from collections.abc import Sequence
from statistics import fmean

from lovec.backends.base import Transcript
from lovec.backends.plain import HasModel, write_plain
from lovec.cache import Place
from lovec.scorers.nli import NLI, NLI_MODEL, Verdict
from lovec.types.decoding import Decoding


class LUQ:
    """The sampling baseline of the LoVeC paper, with an NLI model as the judge of support."""

    def __init__(self, nli_model: str = NLI_MODEL, cache: Place = False) -> None:
        self.nli = NLI(nli_model, cache)

    @staticmethod
    def sample(
        base: HasModel,
        prompts: Sequence[Transcript],
        count: int = 10,
        max_new_tokens: int = 120,
    ) -> list[list[str]]:
        """`count` answers to each prompt, at temperature 1, all in one batch."""
        repeated = [prompt for prompt in prompts for _ in range(count)]
        decodings = [
            Decoding(max_new_tokens=max_new_tokens, temperature=1.0, seed=seed)
            for _ in prompts
            for seed in range(count)
        ]
        texts = [written.text for written in write_plain(base, repeated, decodings)]
        return [texts[i : i + count] for i in range(0, len(texts), count)]

    def score(
        self, answers: Sequence[Sequence[str]], samples: Sequence[Sequence[str]]
    ) -> list[list[float]]:
        """For each answer's sentences, the mean of P(entail) / (P(entail) + P(contradict))."""
        pairs = [
            (sample, sentence)
            for sentences, others in zip(answers, samples, strict=True)
            for sentence in sentences
            for sample in others
        ]
        support = dict(zip(pairs, map(_support, self.nli(pairs)), strict=True))
        return [
            [fmean(support[other, sentence] for other in others) for sentence in answer]
            for answer, others in zip(answers, samples, strict=True)
        ]


def _support(verdict: Verdict) -> float:
    return 1 / (1 + math.exp(verdict.contradiction - verdict.entailment))
