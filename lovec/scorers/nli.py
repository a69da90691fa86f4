"""A natural language inference model: does a premise entail a claim, or contradict it?"""

import os
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from lovec.cache import Cache, Place
from lovec.checkpoints.checkpoint import load_tokenizer, loading

NLI_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"

_PAIRS_PER_PASS = 12
_MOST_TOKENS = 512

_locks: dict[int, threading.Lock] = {}  # By process: a fork may copy one that is held.


class Verdict(NamedTuple):
    """Log-probabilities of the three relations."""

    entailment: float
    neutral: float
    contradiction: float


class NLI:
    """Loads its model when it first meets a pair that is not in the cache. Threads take turns."""

    def __init__(self, name: str = NLI_MODEL, cache: Place = True) -> None:
        self.name = name
        self._cache = Cache(cache)

    def __call__(self, pairs: Sequence[tuple[str, str]], label: str | None = None) -> list[Verdict]:
        """The verdict on each (premise, claim). `label` is the title of a progress bar."""
        by_length = sorted(pairs, key=lambda pair: sum(map(len, pair)))

        def classify(some: list[tuple[str, str]]) -> list[list[float]]:
            with _locks.setdefault(os.getpid(), threading.Lock()):
                return self._classify(some)

        found = self._cache.map(
            classify, by_length, scope=["nli", self.name], chunk=_PAIRS_PER_PASS, label=label
        )
        verdicts = dict(zip(by_length, found, strict=True))
        return [Verdict(*verdicts[pair]) for pair in pairs]

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.name)

    @cached_property
    def _model(self) -> Any:
        import torch
        from transformers import AutoModelForSequenceClassification

        from lovec.backends.local.weights import best_device

        with loading(f"the NLI model {self.name}"):
            model = AutoModelForSequenceClassification.from_pretrained(
                self.name, dtype=torch.float32
            )
        return model.requires_grad_(False).to(best_device())

    def _classify(self, pairs: list[tuple[str, str]]) -> list[list[float]]:
        columns = {name.lower(): index for index, name in self._model.config.id2label.items()}
        inputs = self._tokenizer(
            *map(list, zip(*pairs, strict=True)),
            padding=True,
            truncation=True,
            max_length=_MOST_TOKENS,
            split_special_tokens=True,
            return_tensors="pt",
        )
        logprobs = self._model(**inputs.to(self._model.device)).logits.log_softmax(dim=1)
        return list(logprobs[:, [columns[name] for name in Verdict._fields]].tolist())
