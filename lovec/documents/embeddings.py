"""Search by meaning: a small sentence-embedding model."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from lovec.cache import Cache, Place
from lovec.checkpoints.checkpoint import load_tokenizer, loading

_MOST_TOKENS = 256
_TEXTS_PER_PASS = 32
_TEXTS_WORTH_A_BAR = 1000


class Embedder:
    """The mean of a model's last states, at length 1."""

    def __init__(self, name: str, cache: Place) -> None:
        import torch
        from transformers import AutoModel

        self.name, self._cache = name, Cache(cache)
        self._tokenizer = load_tokenizer(name)
        with loading(f"the embedding model {name}"):
            self._model: Any = AutoModel.from_pretrained(name, dtype=torch.float32)
        self._model.requires_grad_(False)

    def query(self, text: str) -> np.ndarray:
        vector: np.ndarray = self._embed([text])[0]
        return vector

    def documents(self, texts: Sequence[str]) -> list[np.ndarray]:
        """A vector for each text. They are kept in the cache."""
        by_length = sorted(texts, key=len)
        stored = self._cache.map(
            lambda some: [base64.b64encode(v.astype("<f2")).decode() for v in self._embed(some)],
            by_length,
            scope=["embedding", 1, self.name],
            chunk=_TEXTS_PER_PASS,
            label="Indexing" if len(texts) >= _TEXTS_WORTH_A_BAR else None,
        )
        vectors = dict(zip(by_length, map(base64.b64decode, stored), strict=True))
        return [np.frombuffer(vectors[text], "<f2").astype(np.float32) for text in texts]

    def groups(self, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """For each group of texts, their vectors as rows."""
        vectors = iter(self.documents([text for group in groups for text in group]))
        return [np.stack([next(vectors) for _ in group]) for group in groups]

    def _embed(self, texts: list[str]) -> np.ndarray:
        inputs = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
        )
        states = self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        sums = states.sum(dim=1).numpy()
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))
