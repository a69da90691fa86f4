"""LUQ: a sentence's confidence is its mean support by other samples of the answer."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from lovec.backends.base import Sampling
from lovec.evaluation.plain import write_plain
from lovec.model import ConfidenceLM

NLI_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"

_PAIRS_PER_PASS = 8


class LUQ:
    """The sampling baseline of the LoVeC paper, with an NLI model as the judge of support."""

    def __init__(self, nli_model: str = NLI_MODEL) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(nli_model)
        self.nli: Any = AutoModelForSequenceClassification.from_pretrained(
            nli_model, dtype=torch.float32
        )
        labels = {name.lower(): index for index, name in self.nli.config.id2label.items()}
        self._entail_and_contradict = [labels["entailment"], labels["contradiction"]]

    @staticmethod
    def sample(
        base: ConfidenceLM, prompts: Sequence[str], count: int = 10, max_new_tokens: int = 120
    ) -> list[list[str]]:
        """`count` answers to each rendered prompt, at temperature 1, all in one batch."""
        repeated = [prompt for prompt in prompts for _ in range(count)]
        samplings = [Sampling(max_new_tokens, 1.0, seed) for seed in range(len(repeated))]
        texts = [text for text, _ in write_plain(base, repeated, samplings)]
        return [texts[i : i + count] for i in range(0, len(texts), count)]

    @torch.inference_mode()
    def score(
        self, answers: Sequence[Sequence[str]], samples: Sequence[Sequence[str]]
    ) -> list[list[float]]:
        """For each answer's sentences, the mean of P(entail) / (P(entail) + P(contradict))."""
        pairs = {
            (sample, sentence)
            for sentences, others in zip(answers, samples, strict=True)
            for sentence in sentences
            for sample in others
        }
        by_length = sorted(pairs, key=lambda pair: (len(self.tokenizer.encode(*pair)), pair))
        support: dict[tuple[str, str], float] = {}
        for start in range(0, len(by_length), _PAIRS_PER_PASS):
            batch = by_length[start : start + _PAIRS_PER_PASS]
            premises, claims = map(list, zip(*batch, strict=True))
            inputs = self.tokenizer(
                premises, claims, padding=True, truncation=True, return_tensors="pt"
            )
            logits = self.nli(**inputs).logits[:, self._entail_and_contradict]
            support.update(zip(batch, logits.softmax(dim=1)[:, 0].tolist(), strict=True))
        return [
            [sum(support[other, sentence] for other in others) / len(others) for sentence in answer]
            for answer, others in zip(answers, samples, strict=True)
        ]
