"""The matrix products of a model, as OpenVINO graphs over a row of tokens."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lovec.backends.four_bit.architecture import Architecture
from lovec.backends.four_bit.conversion import Converted

# OpenVINO's model converter reports every import to Intel. It is optional, so it is kept out.
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
try:
    import openvino as ov
    import openvino.opset13 as op
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]

_TOKENS_AT_ONCE = 64
"""More are no faster, and each graph keeps the working memory of its largest call."""


class Graph:
    """A compiled function of float32 arrays."""

    def __init__(
        self, inputs: Sequence[Any], outputs: Sequence[Any], group: int, threads: int
    ) -> None:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": group,  # Products are taken in 8-bit integers.
            "ENABLE_CPU_PINNING": False,
        }
        model = ov.Model(list(outputs), list(inputs))
        self._request = _core.compile_model(model, "CPU", settings).create_infer_request()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        pieces = [
            self._request.infer(
                [array[start : start + _TOKENS_AT_ONCE] for array in inputs], share_inputs=True
            ).to_tuple()
            for start in range(0, len(inputs[0]), _TOKENS_AT_ONCE)
        ]
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]


_core = ov.Core()


class Builder:
    """Makes the graphs of a converted model."""

    def __init__(self, shape: Architecture, arrays: Converted, threads: int) -> None:
        self.shape, self.arrays, self.threads = shape, arrays, threads

    def before_attention(self, block: int) -> Graph:
        """(stream, cosines, sines) to (queries, keys, values), each (token, head, width)."""
        shape, name = self.shape, f"model.layers.{block}"
        stream = _input(shape.width)
        cosines, sines = _input(1, shape.head_width), _input(1, shape.head_width)
        normed = self._norm(stream, f"{name}.input_layernorm")
        outputs = []
        for kind in "qkv":
            heads = self._linear(normed, f"{name}.self_attn.{kind}_proj")
            heads = op.reshape(heads, [0, -1, shape.head_width], True)
            if f"{name}.self_attn.{kind}_norm.weight" in self.arrays:
                heads = self._norm(heads, f"{name}.self_attn.{kind}_norm")
            if kind != "v" and shape.rotates[block]:
                swapped = op.concat(op.split(heads, 2, 2).outputs()[::-1], 2)
                heads = op.add(op.multiply(heads, cosines), op.multiply(swapped, sines))
            outputs.append(heads)
        return Graph([stream, cosines, sines], outputs, self.shape.group, self.threads)

    def after_attention(self, block: int) -> Graph:
        """(stream, what was attended to) to the stream after the block."""
        shape, name = self.shape, f"model.layers.{block}"
        stream, attended = _input(shape.width), _input(shape.heads * shape.head_width)
        middle = self._added(stream, self._linear(attended, f"{name}.self_attn.o_proj"))
        normed = self._norm(middle, f"{name}.post_attention_layernorm")
        gate, up = (self._linear(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
        update = self._linear(op.multiply(op.swish(gate), up), f"{name}.mlp.down_proj")
        return Graph(
            [stream, attended], [self._added(middle, update)], self.shape.group, self.threads
        )

    def output(self, matrix: str) -> Graph:
        """The stream to (its normed form, unscaled logits)."""
        stream = _input(self.shape.width)
        normed = self._norm(stream, "model.norm")
        logits = self._linear(normed, matrix.removesuffix(".weight"))
        return Graph([stream], [normed, logits], self.shape.group, self.threads)

    def _added(self, stream: Any, update: Any) -> Any:
        scale = self.shape.residual_scale
        return op.add(stream, update if scale == 1 else op.multiply(update, np.float32(scale)))

    def _norm(self, values: Any, name: str) -> Any:
        power = op.reduce_mean(op.power(values, np.float32(2)), [-1], True)
        size = op.sqrt(op.add(power, np.float32(self.shape.epsilon)))
        normed = op.multiply(values, op.power(size, np.float32(-1)))
        return op.multiply(op.constant(self.arrays[f"{name}.weight"]), normed)

    def _linear(self, values: Any, name: str) -> Any:
        """A product with weights that are scaled in the graph, which OpenVINO leaves packed."""
        key = f"{name}.weight.q4" if f"{name}.weight.q4" in self.arrays else f"{name}.weight.q8"
        scales = self.arrays[f"{key}.scales"]
        grouped = [*scales.shape, self.shape.group]
        if key.endswith("q4"):
            packed = ov.Tensor(self.arrays[key], ov.Shape(grouped), ov.Type.i4)
            levels = op.convert(op.constant(packed, shared_memory=True), np.float16)
        else:  # The integer kernel takes 8 bits only without a sign.
            unsigned = op.constant((self.arrays[key].view(np.uint8) ^ 128).reshape(grouped))
            zero = op.constant(np.full((1, 1, 1), 128, np.uint8))
            levels = op.subtract(op.convert(unsigned, np.float16), op.convert(zero, np.float16))
        weights = op.multiply(levels, op.constant(scales[..., None], shared_memory=True))
        weights = op.convert(op.reshape(weights, [len(scales), -1], False), np.float32)
        product = op.matmul(values, weights, False, True)
        if f"{name}.bias" in self.arrays:
            return op.add(product, op.constant(self.arrays[f"{name}.bias"][None]))
        return product


def _input(*shape: int) -> Any:
    return op.parameter([-1, *shape], np.float32)
