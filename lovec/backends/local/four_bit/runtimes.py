"""Running the graphs: ONNX Runtime is the faster for a token or two, and OpenVINO for many."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

Graph: TypeAlias = Callable[[Mapping[str, np.ndarray]], Sequence[np.ndarray]]
"""Takes the inputs that it needs by name, and gives its outputs in order."""

_SHORT_CACHE = 256
"""For one token over a shorter cache, waking a session's threads costs more than attention does."""


def on_onnxruntime(file: Path, threads: int) -> Graph:
    session = _session(file, threads)
    names = [value.name for value in session.get_inputs()]
    return _in_pieces(lambda inputs: session.run(None, inputs), names, 128)


def on_openvino(file: Path, threads: int, group: int, arrays: Mapping[str, np.ndarray]) -> Graph:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": group,  # The same rounding as ONNX Runtime's.
        "ENABLE_CPU_PINNING": False,
    }
    ov, core = openvino(), _core()
    model = core.read_model(file)
    for node in model.get_ops():  # It would keep its copy of each array beside the reordered one.
        if (array := arrays.get(node.friendly_name)) is not None:
            mapped = ov.Tensor(array, node.get_output_shape(0), node.get_output_element_type(0))
            node.output(0).replace(ov.op.Constant(mapped, shared_memory=True).output(0))
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    names = [value.any_name for value in compiled.inputs]
    # Each graph keeps the working memory of its largest call, and more than 64 are no faster.
    return _in_pieces(lambda inputs: request.infer(inputs).to_tuple(), names, 64)


@cache
def openvino_is_faster() -> bool:
    """For many tokens at once, it is so with AVX-512 VNNI. With AVX2 alone it is the slower."""
    extensions: Any = np.show_config(mode="dicts")["SIMD Extensions"]
    usable = [*extensions["baseline"], *extensions.get("found", ())]
    return "AVX512_ICL" in usable and openvino() is not None


@cache
def openvino() -> Any:
    """The module, or None if it is not installed."""
    # Its model converter reports every import to Intel. It is optional, so it is kept out.
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    try:
        import openvino as module
    except ImportError:
        return None
    finally:
        if sys.modules[converter] is None:
            del sys.modules[converter]
    return module


@cache
def _core() -> Any:
    return openvino().Core()


class Attention:
    """Causal attention of a sequence's new tokens, whose keys and values join its cache."""

    def __init__(self, file: Path, threads: int, scale: float) -> None:
        self._session, self._scale = _session(file, threads), np.float32(scale)
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]

    def __call__(
        self, heads: Sequence[np.ndarray], cached: np.ndarray, known: int, output: np.ndarray
    ) -> None:
        """Fill `output` from the (queries, keys, values) that follow `known` cached tokens."""
        new = len(output)
        if new == 1 and known < _SHORT_CACHE:
            return self._one_token(heads, cached[:, :, : known + 1], output)
        counts = np.array([[known + new - 1], [known + new]], np.int32)
        halves = cached[:1], cached[1:]
        inputs = [*(part.reshape(1, new, -1) for part in heads), *halves, *counts]
        binding = self._session.io_binding()
        for name, array in zip(self._inputs, inputs, strict=True):
            binding.bind_cpu_input(name, array)
        for name, array in zip(self._outputs, (output[None], *halves), strict=True):
            binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        self._session.run_with_iobinding(binding)

    def _one_token(
        self, heads: Sequence[np.ndarray], cached: np.ndarray, output: np.ndarray
    ) -> None:
        (query,), (key,), (value,) = heads
        keys, values = cached
        keys[:, -1], values[:, -1] = key, value
        scores = (query * self._scale).reshape(len(key), -1, key.shape[1]) @ keys.swapaxes(1, 2)
        weights = np.exp(scores - scores.max(axis=2, keepdims=True))
        output[0] = (weights @ values / weights.sum(axis=2, keepdims=True)).ravel()


def _session(file: Path, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors are raised too.
    # Every graph has threads of its own, and would have its own heap: neither may linger.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def _in_pieces(run: Graph, names: Sequence[str], most: int) -> Graph:
    def graph(inputs: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        pieces = [
            run({name: inputs[name][start : start + most] for name in names})
            for start in range(0, len(inputs["stream"]), most)
        ]
        if len(pieces) == 1:
            return pieces[0]
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]

    return graph
