"""Building the ONNX graph of a run of a model's blocks.

The new tokens of up to `ROWS` sequences lie end to end, so each matrix is read once for all of
them. Each sequence attends to a cache of its own, which the graph extends in place.
"""

from collections.abc import Sequence
from itertools import count, product
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.conversion import EMBEDDINGS, OUTPUT
from lovec.backends.local.four_bit.store import ARRAYS, Weights

ROWS = 8

ROW_INPUTS = {"used": bool, "start": np.int64, "end": np.int64, "last": np.int32, "size": np.int32}
"""Whether a row is used, its span of the pass, and its sequence's last position and length."""

_CONTRIB = "com.microsoft"
_numbers = count()


def build_graph(
    model: Architecture, weights: Weights, blocks: range, layers: Sequence[int]
) -> bytes:
    """Return the serialized graph of `blocks`.

    Its inputs are `stream`, `cosines` and `sines`, and for the n-th sequence `ROW_INPUTS` with `-n`
    after each, `keys-BLOCK-n` and `values-BLOCK-n`. Those of unused rows are left out.
    Its outputs are the last two again, with `new-` in front, and `layer-N` for each of `layers`.
    With no `layers` it takes `keep` too, and gives the `final` states and `logits` of those tokens.
    """
    graph = _Graph(model, weights)
    stream = graph.input("stream", [1, "tokens", model.width])
    for name in ("cosines", "sines"):
        graph.input(name, [1, "tokens", model.head_width // 2])
    for row, (name, dtype) in product(range(ROWS), ROW_INPUTS.items()):
        graph.input(f"{name}-{row}", [1], dtype)
    streams = {blocks.start: stream}
    for block in blocks:
        stream = streams[block + 1] = _block(graph, block, stream)
    for layer in layers:
        graph.outputs += graph.nodes("Identity", [streams[layer]], [f"layer-{layer}"])
    if not layers:
        keep = graph.input("keep", ["kept"], np.int64)
        graph.outputs += graph.nodes("Gather", [stream, keep], ["final"], axis=1)
        logits = graph.linear("final", EMBEDDINGS if model.tied else OUTPUT)
        graph.outputs += graph.nodes("Identity", [logits], ["logits"])
    versions = [helper.make_opsetid("", 23), helper.make_opsetid(_CONTRIB, 1)]
    proto = helper.make_model(graph.finish(), opset_imports=versions, ir_version=10)
    return bytes(proto.SerializeToString())


class _Graph:
    """Collects nodes. Values are passed around by their names."""

    def __init__(self, model: Architecture, weights: Weights) -> None:
        self.model, self.weights = model, weights
        self.outputs: list[str] = []
        self._proto = helper.make_graph([], "graph", [], [])

    def input(self, name: str, shape: list[int | str], dtype: Any = np.float32) -> str:
        """Add an input that is empty or zero unless it is given."""
        default = np.zeros([0 if isinstance(size, str) else size for size in shape], dtype)
        kind = helper.np_dtype_to_tensor_dtype(default.dtype)
        self._proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        return self._constant(default, name)

    def nodes(self, kind: str, inputs: Sequence[Any], outputs: list[str], **more: Any) -> list[str]:
        """Add a node whose inputs are names or arrays. Return its `outputs`."""
        names = [x if isinstance(x, str) else self._constant(x, _new_name()) for x in inputs]
        self._proto.node.append(helper.make_node(kind, names, outputs, **more))
        return outputs

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node with one output, and return that."""
        return self.nodes(kind, inputs, [_new_name()], **attributes)[0]

    def norm(self, values: str, name: str) -> str:
        weight = self._stored(f"{name}.weight")
        return self.node("RMSNormalization", values, weight, epsilon=self.model.epsilon)

    def linear(self, values: str, name: str) -> str:
        index = self.weights.index
        bits = 8 if f"{name}.q8" in index and f"{name}.q4" not in index else 4
        levels, scales = self._stored(f"{name}.q{bits}"), self._stored(f"{name}.q{bits}.scales")
        bias = ["", "", self._stored(f"{name}.bias")] if f"{name}.bias" in index else []
        rows, groups = index[scales][1]
        return self.node(
            "MatMulNBits",
            *(values, levels, scales, *bias),
            domain=_CONTRIB,
            N=rows,
            K=groups * self.model.group,
            block_size=self.model.group,
            bits=bits,
            accuracy_level=4,  # Rounds the values to 8 bits, group by group, to multiply integers.
        )

    def residual(self, stream: str, update: str) -> str:
        if self.model.residual_scale != 1:
            update = self.node("Mul", update, np.float32(self.model.residual_scale))
        return self.node("Add", stream, update)

    def finish(self) -> Any:
        self._proto.output.extend(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.outputs
        )
        return self._proto

    def _constant(self, value: Any, name: str) -> str:
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _stored(self, name: str) -> str:
        if (array := self.weights.arrays.get(name)) is None:
            raise ValueError(f"its weights lack {name.removesuffix('.q4')}")
        place = {"location": ARRAYS, "offset": self.weights.index[name][2], "length": array.nbytes}
        self._proto.initializer.add(
            name=name,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            dims=array.shape,
            data_location=TensorProto.EXTERNAL,
            external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
        )
        return name


def _new_name() -> str:
    return f"value-{next(_numbers)}"


def _block(graph: _Graph, block: int, stream: str) -> str:
    """Add a block. As in transformers' hidden states, the last one ends with the final norm."""
    name = f"model.layers.{block}"
    normed = graph.norm(stream, f"{name}.input_layernorm")
    heads = graph.node("Concat", *(_heads(graph, block, normed, kind) for kind in "qkv"), axis=2)
    attended = graph.node(
        "Concat", *(_attention_if_used(graph, block, heads, row) for row in range(ROWS)), axis=1
    )
    stream = graph.residual(stream, graph.linear(attended, f"{name}.self_attn.o_proj"))
    normed = graph.norm(stream, f"{name}.post_attention_layernorm")
    gate, up = (graph.linear(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
    gated = graph.node("Mul", graph.node("QuickGelu", gate, alpha=1.0, domain=_CONTRIB), up)  # SiLU
    stream = graph.residual(stream, graph.linear(gated, f"{name}.mlp.down_proj"))
    return graph.norm(stream, "model.norm") if block == graph.model.depth - 1 else stream


def _heads(graph: _Graph, block: int, normed: str, kind: str) -> str:
    """Add a block's queries, keys or values, for a `kind` of q, k or v."""
    model, name = graph.model, f"model.layers.{block}.self_attn.{kind}"
    heads = graph.linear(normed, f"{name}_proj")
    if f"{name}_norm.weight" in graph.weights.index:
        apart = graph.node("Reshape", heads, np.array([1, 0, -1, model.head_width], np.int64))
        heads = graph.node("Reshape", graph.norm(apart, f"{name}_norm"), np.array([1, 0, -1]))
    if kind == "v" or not model.rotates[block]:
        return heads
    count = model.heads if kind == "q" else model.kv_heads
    return graph.node("RotaryEmbedding", heads, "cosines", "sines", num_heads=count)


def _attention_if_used(graph: _Graph, block: int, heads: str, row: int) -> str:
    """Add the attention of one row's tokens over its cache. An unused row gives no tokens."""
    model, caches = graph.model, [f"{part}-{block}-{row}" for part in ("keys", "values")]
    for name in caches:
        graph.input(name, [1, model.kv_heads, f"room-{row}", model.head_width])
    used, unused = _Graph(model, graph.weights), _Graph(model, graph.weights)
    own = used.node("Slice", heads, f"start-{row}", f"end-{row}", np.array([1]))
    used.outputs = used.nodes(
        "GroupQueryAttention",
        [own, "", "", *caches, f"last-{row}", f"size-{row}"],
        [_new_name() for _ in range(3)],
        domain=_CONTRIB,
        num_heads=model.heads,
        kv_num_heads=model.kv_heads,
        scale=float(model.attention_scale),
    )
    nothing = np.empty((1, 0, model.heads * model.head_width), np.float32)
    unused.outputs = [unused.node("Identity", value) for value in (nothing, *caches)]
    attended, *extended = graph.nodes(
        "If",
        [f"used-{row}"],
        [_new_name(), *(f"new-{name}" for name in caches)],
        then_branch=used.finish(),
        else_branch=unused.finish(),
    )
    graph.outputs += extended
    return attended
