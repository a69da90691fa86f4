"""A converted model as ONNX graphs over a row of tokens, cut wherever attention comes.

`stage-N` finishes block N - 1 and begins block N: from (stream, attended, cosines, sines) to
(stream, queries, keys, values). The first and the last stage have only their half of these.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.store import ARRAYS, EMBEDDINGS, OUTPUT, Index

_CONTRIB = "com.microsoft"


def write_graphs(folder: Path, model: Architecture, index: Index) -> None:
    """Save the stages, `attention` and `output`."""
    for stage in range(model.depth + 1):
        graph = _Graph(model, index)
        outputs = [graph.input("stream", ["tokens", model.width])]
        if stage > 0:
            outputs = [_after_attention(graph, f"model.layers.{stage - 1}", outputs[0])]
        if stage < model.depth:
            heads = _before_attention(graph, stage, outputs[0])
            outputs = outputs + heads if stage > 0 else heads
        graph.save(folder / f"stage-{stage}.onnx", outputs)

    graph = _Graph(model, index)
    normed = graph.norm(graph.input("stream", ["tokens", model.width]), "model.norm")
    logits = graph.linear(normed, EMBEDDINGS if model.tied else OUTPUT)
    graph.save(folder / "output.onnx", [normed, logits])

    graph = _Graph(model, index)
    graph.save(folder / "attention.onnx", _attention(graph))


class _Graph:
    """Collects nodes. Values go by their names."""

    def __init__(self, model: Architecture, index: Index) -> None:
        self.model, self.index = model, index
        self._inputs: list[Any] = []
        self._constants: list[Any] = []
        self._nodes: list[Any] = []

    def input(self, name: str, shape: list[int | str], kind: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def node(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: Any) -> str:
        return self.nodes(1, kind, *inputs, **attributes)[0]

    def nodes(
        self, count: int, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: Any
    ) -> list[str]:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [f"{kind}-{len(self._nodes)}-{i}" for i in range(count)]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def norm(self, values: str, name: str) -> str:
        power = self.node("ReduceMean", self.node("Pow", values, np.float32(2)), axes=[-1])
        size = self.node("Sqrt", self.node("Add", power, np.float32(self.model.epsilon)))
        return self.node("Mul", self.node("Div", values, size), self._stored(f"{name}.weight"))

    def linear(self, values: str, name: str) -> str:
        bits = 8 if f"{name}.q8" in self.index and f"{name}.q4" not in self.index else 4
        levels, scales = self._stored(f"{name}.q{bits}"), self._stored(f"{name}.q{bits}.scales")
        rows, groups = self.index[scales][1]
        sizes = {"N": rows, "K": groups * self.model.group, "block_size": self.model.group}
        # Accuracy level 4 rounds the values to 8 bits, group by group, and multiplies integers.
        product = self.node(
            "MatMulNBits",
            values,
            levels,
            scales,
            domain=_CONTRIB,
            bits=bits,
            accuracy_level=4,
            **sizes,
        )
        if f"{name}.bias" in self.index:
            return self.node("Add", product, self._stored(f"{name}.bias"))
        return product

    def added(self, stream: str, update: str) -> str:
        if self.model.residual_scale != 1:
            update = self.node("Mul", update, np.float32(self.model.residual_scale))
        return self.node("Add", stream, update)

    def save(self, file: Path, outputs: list[str]) -> None:
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, file.stem, self._inputs, results, self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=10)
        file.write_bytes(model.SerializeToString())

    def _constant(self, value: np.ndarray | np.generic) -> str:
        name = f"constant-{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _stored(self, name: str) -> str:
        if name not in self.index:
            raise ValueError(f"its weights lack {name.removesuffix('.q4')}")
        dtype, shape, offset = self.index[name]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        tensor = TensorProto(name=name, data_type=kind, dims=shape, data_location="EXTERNAL")
        length = math.prod(shape) * np.dtype(dtype).itemsize
        for key, value in {"location": ARRAYS, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        self._constants.append(tensor)
        return name


def _before_attention(graph: _Graph, block: int, stream: str) -> list[str]:
    name, width = f"model.layers.{block}", graph.model.head_width
    cosines, sines = (graph.input(part, ["tokens", 1, width]) for part in ("cosines", "sines"))
    normed = graph.norm(stream, f"{name}.input_layernorm")
    outputs = []
    for kind in "qkv":
        heads = graph.linear(normed, f"{name}.self_attn.{kind}_proj")
        heads = graph.node("Reshape", heads, np.array([0, -1, width], np.int64))
        if f"{name}.self_attn.{kind}_norm.weight" in graph.index:
            heads = graph.norm(heads, f"{name}.self_attn.{kind}_norm")
        if kind != "v" and graph.model.rotates[block]:
            swapped = graph.node("Concat", *graph.nodes(2, "Split", heads, axis=2)[::-1], axis=2)
            turned = graph.node("Mul", heads, cosines), graph.node("Mul", swapped, sines)
            heads = graph.node("Add", *turned)
        outputs.append(heads)
    return outputs


def _after_attention(graph: _Graph, name: str, stream: str) -> str:
    attended = graph.input("attended", ["tokens", graph.model.heads * graph.model.head_width])
    stream = graph.added(stream, graph.linear(attended, f"{name}.self_attn.o_proj"))
    normed = graph.norm(stream, f"{name}.post_attention_layernorm")
    gate, up = (graph.linear(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
    gate = graph.node("Mul", gate, graph.node("Sigmoid", gate))
    return graph.added(stream, graph.linear(graph.node("Mul", gate, up), f"{name}.mlp.down_proj"))


def _attention(graph: _Graph) -> list[str]:
    """One sequence's new tokens over its cache, to (attended, the cache's keys, its values)."""
    model = graph.model
    heads = {"queries": model.heads, "keys": model.kv_heads, "values": model.kv_heads}
    room: list[int | str] = [1, model.kv_heads, "room", model.head_width]
    return graph.nodes(
        3,
        "GroupQueryAttention",
        *(graph.input(name, [1, "tokens", n * model.head_width]) for name, n in heads.items()),
        *(graph.input(name, room) for name in ("cached_keys", "cached_values")),
        *(graph.input(name, [1], TensorProto.INT32) for name in ("last_position", "length")),
        domain=_CONTRIB,
        num_heads=model.heads,
        kv_num_heads=model.kv_heads,
        scale=float(model.attention_scale),
    )
