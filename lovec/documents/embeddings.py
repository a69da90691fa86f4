"""Vectors for search by meaning, from a sentence-transformers model."""

import base64
import hashlib
import warnings
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

from lovec.cache import Cache, CacheFolder
from lovec.checkpoints.checkpoint import NO_HUB_KERNELS, loading, on_best_device

_TEXTS_PER_SAVE = 64
_OPTIONS: dict[str, Any] = {"normalize_embeddings": True, "show_progress_bar": False}


class Embedder:
    """Turns texts into vectors of length 1, with the model's own length, pooling and prefixes.

    Args:
        name: The model's folder or Hub id.
        cache: Where the documents' vectors are kept.
        device: Where the model runs. None takes a GPU if there is one.
    """

    def __init__(self, name: str, cache: CacheFolder, device: str | None) -> None:
        self._cache = Cache(cache)
        self._model, self._scope = on_best_device(partial(_load, name), device)
        self._known: dict[str, str] = {}

    def query(self, text: str) -> np.ndarray:
        """Return the vector of a question."""
        return np.asarray(self._model.encode_query(text, **_OPTIONS))

    def documents(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return a vector for each text. They are saved as they come, so a killed run resumes.

        Those of the last call are also kept in memory, so a changed folder costs only its changes.
        """
        new = [text for text in texts if text not in self._known]
        label = "Indexing" if len(new) > _TEXTS_PER_SAVE else None
        made = self._cache.map(
            self._encoded, new, scope=self._scope, chunk=_TEXTS_PER_SAVE, label=label
        )
        known = self._known | dict(zip(new, made, strict=True))
        self._known = {text: known[text] for text in texts}
        return [np.frombuffer(base64.b64decode(known[text]), "<f2") for text in texts]

    def _encoded(self, texts: list[str]) -> list[str]:
        size = 1 if self._model.device.type == "cpu" else 32  # A CPU gains nothing from batches.
        vectors = self._model.encode_document(texts, batch_size=size, **_OPTIONS)
        return [base64.b64encode(row).decode() for row in np.asarray(vectors, "<f2")]


@lru_cache(maxsize=1)
def _load(name: str, device: str | None) -> tuple[SentenceTransformer, str]:
    """The model, which several folders can share, and a hash of all that its vectors depend on."""
    with loading(f"the embedding model {name}"):
        options = {"dtype": torch.float32, **NO_HUB_KERNELS}
        model = SentenceTransformer(name, device=device, model_kwargs=options)
    weights = [weight.flatten()[-4:].tolist() for weight in model.parameters()]
    scope = ["embedding", 2, repr(model), model.prompts, model.max_seq_length, weights]
    if model.device.type == "cpu" and torch.backends.quantized.engine == "x86":
        for layer in [m for m in model.modules() if isinstance(m, torch.nn.Linear)]:
            _multiply_in_8_bits(layer)
    model.encode_query("", **_OPTIONS)  # The first call sets up the tokenizer: no threads yet.
    return model, hashlib.sha256(repr(scope).encode()).hexdigest()


def _multiply_in_8_bits(layer: Any) -> None:
    """Speed up a linear layer. Each token gets its own scale, or large ones drown the rest."""
    bias, layer.bias = 0 if layer.bias is None else layer.bias.detach(), None
    with warnings.catch_warnings(action="ignore"):  # torch announces a successor.
        product = quantize_dynamic(torch.nn.Sequential(layer), {"0": per_channel_dynamic_qconfig})

    def forward(rows: torch.Tensor) -> Any:
        scales = rows.abs().amax(-1, keepdim=True).clamp_min_(1e-9)
        return product(rows / scales).mul_(scales).add_(bias)

    layer.forward = forward
