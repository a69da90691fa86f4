"""A DeBERTa-v3 model for natural language inference that is quick on a CPU.

It computes what transformers' model does. It saves time by multiplying in 8 bits, by projecting the
relative positions once, and by updating only the first token in the last layer.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear

LAYERS, HEADS, MOST_TOKENS = 12, 12, 512

MATRICES = {
    "query": "attention.self.query_proj",
    "key": "attention.self.key_proj",
    "value": "attention.self.value_proj",
    "mix": "attention.output.dense",
    "up": "intermediate.dense",
    "down": "output.dense",
}
"""A layer's matrices, and their names in the model's file."""


class Encoder:
    """Turns tokens into hidden states, and those into a verdict.

    Args:
        tensors: Those of the pretrained model.
        scales: For each `LAYER.MATRIX` that is to multiply in 8 bits, what to divide its input's
            channels by. That takes an x86 CPU.
    """

    def __init__(self, tensors: Mapping[str, Tensor], scales: Mapping[str, Tensor]) -> None:
        self._tensors = {
            name.removeprefix("deberta.").removeprefix("encoder."): tensor
            for name, tensor in tensors.items()
        }
        positions = self._norm("", self._tensors["rel_embeddings.weight"].float())
        buckets = _buckets(len(positions) // 2).to(positions.device)
        self.products, self._by_distance = {}, []
        for layer in range(LAYERS):
            matrices = {name: self._pair(f"layer.{layer}.{at}") for name, at in MATRICES.items()}
            queries, keys = (linear(positions, *matrices[name]) for name in ("query", "key"))
            self._by_distance.append((_heads(queries[buckets]), _heads(keys[buckets.flip(0)])))
            for name, matrix in matrices.items():
                self.products[layer, name] = _product(*matrix, scales.get(f"{layer}.{name}"))

    def states(self, tokens: Sequence[int], layers: int = LAYERS) -> list[Tensor]:
        """The (token, width) states after 0 to `layers` layers. The 12th has one token only."""
        embedded = self._tensors["embeddings.word_embeddings.weight"][list(tokens)].float()
        states = [self._norm("embeddings.", embedded)]
        for layer in range(layers):
            states.append(self.layer(layer, states[-1]))
        return states

    def verdict(self, last: Tensor) -> Tensor:
        """The log-probabilities of entailment, neutral and contradiction, from the last states."""
        pooled = gelu(linear(last[0], *self._pair("pooler.dense")))
        return linear(pooled, *self._pair("classifier")).log_softmax(0)

    def layer(self, layer: int, states: Tensor) -> Tensor:
        """The states after one more layer."""
        own, times = states[:1] if layer == LAYERS - 1 else states, self.products
        query, key = _heads(times[layer, "query"](own)), _heads(times[layer, "key"](states))
        weights = _attention(query, key, *self._by_distance[layer])
        mixed = (weights @ _heads(times[layer, "value"](states))).transpose(0, 1).flatten(1)
        own = self._norm(f"layer.{layer}.attention.output.", own + times[layer, "mix"](mixed))
        widened = gelu(times[layer, "up"](own))
        return self._norm(f"layer.{layer}.output.", own + times[layer, "down"](widened))

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self._tensors[f"{name}.weight"].float(), self._tensors[f"{name}.bias"].float()

    def _norm(self, prefix: str, rows: Tensor) -> Tensor:
        return layer_norm(rows, rows.shape[1:], *self._pair(f"{prefix}LayerNorm"), eps=1e-7)


def _heads(rows: Tensor) -> Tensor:
    return rows.reshape(len(rows), HEADS, -1).transpose(0, 1)


def _buckets(span: int) -> Tensor:
    """The position embedding of each distance. Far ones share theirs, on a logarithmic scale."""
    distances, near = torch.arange(-MOST_TOKENS, MOST_TOKENS + 1), span // 2
    far = (distances.abs() / near).log() / math.log((MOST_TOKENS - 1) / near) * (near - 1)
    buckets = torch.where(
        distances.abs() <= near, distances, (far.ceil() + near) * distances.sign()
    )
    return (buckets.long() + span).clamp(0, 2 * span - 1)


def _attention(query: Tensor, key: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
    """The (head, query, key) weights, by content and by the `queries` and `keys` of distances."""
    (_, m, width), n = query.shape, key.shape[1]
    # Each token meets every distance once. A sheared view then picks the distance of each pair.
    count = m + n - 1
    by_query = query @ keys.narrow(1, MOST_TOKENS + 1 - m, count).mT
    by_key = key @ queries.narrow(1, MOST_TOKENS + 1 - n, count).mT
    bias = by_query.as_strided((HEADS, m, n), (m * count, count - 1, 1), m - 1)
    bias = bias + by_key.as_strided((HEADS, m, n), (n * count, 1, count - 1), n - 1)
    scale = (3 * width) ** -0.5
    return bias.baddbmm_(query, key.mT, beta=scale, alpha=scale).softmax(2)


def _product(weight: Tensor, bias: Tensor, scales: Tensor | None) -> Callable[[Tensor], Tensor]:
    """A linear layer as a function. Given its input's `scales`, it multiplies in 8 bits."""
    if scales is None:
        return lambda rows: linear(rows, weight, bias)
    # A few channels and tokens are far larger than the rest, so both are evened out first.
    scaled = weight * scales
    steps = scaled.abs().amax(1) / 127
    with warnings.catch_warnings(action="ignore"):
        rounded = torch.quantize_per_channel(scaled, steps, (0 * steps).long(), 0, torch.qint8)
        packed = torch.ops.quantized.linear_prepack(rounded, None)

    def product(rows: Tensor) -> Tensor:
        rows = rows / scales
        largest = rows.abs().amax(1, keepdim=True)
        result = torch.ops.quantized.linear_dynamic(rows.div_(largest), packed, True)
        return torch.addcmul(bias, result, largest, out=result)

    return product
