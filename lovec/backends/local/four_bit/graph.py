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


def cache_names(blocks: Sequence[int], rows: Sequence[int]) -> list[str]:
    """Return the names of the inputs that hold these rows' keys and values in these blocks."""
    return [f"{part}-{b}-{row}" for row in rows for b in blocks for part in ("keys", "values")]


def build_graph(
    model: Architecture, weights: Weights, blocks: range, layers: Sequence[int]
) -> bytes:
    """Return the serialized graph of `blocks`.

    Its inputs are `stream`, `cosines` and `sines`, and for the n-th sequence `ROW_INPUTS` with `-n`
    after each, and its `cache_names`. Those of unused rows are left out.
    Its outputs are the caches again, with `new-` in front, and the `states` of `layers`.
    With no `layers` it takes `keep` too, and gives the `final` states and `logits` of those tokens.
    """
    graph = _Graph(model, weights)
    stream = graph.input("stream", [1, "tokens", model.width])
    graph.input("cosines", [1, "tokens", model.head_width // 2])
    graph.input("sines", [1, "tokens", model.head_width // 2])
    for row, (name, dtype) in product(range(ROWS), ROW_INPUTS.items()):
        graph.input(f"{name}-{row}", [1], dtype)
    streams = {blocks.start: stream}
    for block in blocks:
        stream = _attention(graph, block, stream)
        if not layers and block == blocks[-1]:  # No later token needs the others' last MLP.
            stream = _kept(graph, stream)
        stream = streams[block + 1] = _mlp(graph, block, stream)
    if layers:
        graph.output("states", graph.node("Concat", *(streams[n] for n in layers), axis=0))
    else:
        graph.output("final", stream if blocks else _kept(graph, stream))
        graph.output("logits", graph.linear("final", EMBEDDINGS if model.tied else OUTPUT))
    versions = [helper.make_opsetid("", 23), helper.make_opsetid(_CONTRIB, 1)]
    proto = helper.make_model(graph.proto, opset_imports=versions, ir_version=10)
    return bytes(proto.SerializeToString())


class _Graph:
    """Collects nodes. Values are passed around by their names."""

    def __init__(self, model: Architecture, weights: Weights) -> None:
        self.model, self.weights = model, weights
        self.proto = helper.make_graph([], "graph", [], [])

    def input(self, name: str, shape: list[int | str], dtype: Any = np.float32) -> str:
        """Add an input that is empty or zero unless it is given."""
        default = np.zeros([0 if isinstance(size, str) else size for size in shape], dtype)
        kind = helper.np_dtype_to_tensor_dtype(default.dtype)
        self.proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        return self._constant(default, name)

    def output(self, name: str, value: Any = None) -> None:
        """Add an output: `value` under a new name, or else the value that has this name."""
        if value is not None:
            self.node("Identity", value, outputs=[name])
        self.proto.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def node(self, kind: str, *inputs: Any, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Add a node whose inputs are names or arrays. Return the name of its first output."""
        names = [x if isinstance(x, str) else self._constant(x, _new_name()) for x in inputs]
        self.proto.node.append(
            helper.make_node(kind, names, outputs or [_new_name()], **attributes)
        )
        return str(self.proto.node[-1].output[0])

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

    def _constant(self, value: Any, name: str) -> str:
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _stored(self, name: str) -> str:
        if (array := self.weights.arrays.get(name)) is None:
            raise ValueError(f"its weights lack {name.removesuffix('.q4')}")
        place = {"location": ARRAYS, "offset": self.weights.index[name][2], "length": array.nbytes}
        self.proto.initializer.add(
            name=name,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            dims=array.shape,
            data_location=TensorProto.EXTERNAL,
            external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
        )
        return name


def _new_name() -> str:
    return f"value-{next(_numbers)}"


def _kept(graph: _Graph, stream: str) -> str:
    return graph.node("Gather", stream, graph.input("keep", ["kept"], np.int64), axis=1)


def _attention(graph: _Graph, block: int, stream: str) -> str:
    """Add the first half of a block."""
    name = f"model.layers.{block}"
    normed = graph.norm(stream, f"{name}.input_layernorm")
    heads = graph.node("Concat", *(_heads(graph, block, normed, kind) for kind in "qkv"), axis=2)
    for cache in cache_names([block], range(ROWS)):
        shape = [1, graph.model.kv_heads, f"room of {cache}", graph.model.head_width]
        graph.output("new-" + graph.input(cache, shape))
    attended = _attend(graph, block, heads, 0, "new-")
    return graph.residual(stream, graph.linear(attended, f"{name}.self_attn.o_proj"))


def _mlp(graph: _Graph, block: int, stream: str) -> str:
    """Add the second half. As in transformers' hidden states, the last ends with the final norm."""
    name = f"model.layers.{block}"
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


def _attend(graph: _Graph, block: int, heads: str, row: int, prefix: str) -> str:
    """Add the attention of a row's tokens over its cache, and of the later rows that are used.

    Each row is nested in the one before it, so that a pass pays only for the first unused one.
    The extended caches get their names with `prefix` in front.
    """
    own, later = cache_names([block], [row]), cache_names([block], range(row + 1, ROWS))
    attended = graph.node(
        "GroupQueryAttention",
        graph.node("Slice", heads, f"start-{row}", f"end-{row}", np.array([1])),
        *("", "", *own, f"last-{row}", f"size-{row}"),
        outputs=[_new_name(), *(prefix + name for name in own)],
        domain=_CONTRIB,
        num_heads=graph.model.heads,
        kv_num_heads=graph.model.kv_heads,
        scale=float(graph.model.attention_scale),
    )
    if not later:
        return attended
    used, unused = (_Graph(graph.model, graph.weights) for _ in range(2))
    rest = _attend(used, block, heads, row + 1, inner := _new_name())
    used.output(used.node("Concat", attended, rest, axis=1))
    unused.output(_new_name(), attended)
    for name in later:
        used.output(inner + name)
        unused.output(_new_name(), name)
    outputs = [_new_name(), *(prefix + name for name in later)]
    return graph.node(
        "If", f"used-{row + 1}", outputs=outputs, then_branch=used.proto, else_branch=unused.proto
    )
