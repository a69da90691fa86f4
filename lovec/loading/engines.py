"""Choosing an engine, and starting it in this process."""

import gc
import shutil
import warnings
from contextlib import ExitStack
from typing import Any, Literal, get_args

from lovec import runtime
from lovec.backends.base import Backend
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.checkpoints.settings import SETTINGS_FILE
from lovec.errors import InputError, ModelLoadError
from lovec.loading.tags import require_tags, warn_if_uncalibrated
from lovec.text.prompts import Prompter

Engine = Literal["transformers", "4bit", "vllm"]

_COUNTS = ("threads", "context_window")


def load(
    checkpoint: Checkpoint, engine: str | None, options: dict[str, Any]
) -> tuple[Backend, Prompter]:
    """Load a model into this process. If it does not fit the GPU and none was named, use the CPU.

    Args:
        checkpoint: The model's files.
        engine: One of `Engine`, or None for the default.
        options: The engine's options. Those that are None count as not given.
    """
    from lovec.backends.local.files import read_tokenizer

    options = {name: value for name, value in options.items() if value is not None}
    if engine not in (None, *get_args(Engine)):
        raise InputError(f"backend must be 'transformers', '4bit' or 'vllm', not {engine!r}.")
    for name in options.keys() & _COUNTS:
        if not isinstance(options[name], int) or options[name] < 1:
            raise InputError(f"{name} must be a whole number from 1 up, not {options[name]!r}.")
    if checkpoint.settings.has_probe:
        from lovec.scorers.probe import Probe

        options["layers"] = Probe.load(checkpoint.folder).layers
    prompter = Prompter(checkpoint.settings, tokenizer := read_tokenizer(checkpoint))
    backend = None
    try:
        backend = _start(checkpoint, tokenizer, engine, options)
    except ModelLoadError as error:
        is_placed = engine == "vllm" or options.keys() & {"device", "device_map"}
        if is_placed or "CUDA" not in str(error) or "out of memory" not in str(error):
            raise
    if backend is None:  # Outside the handler, whose traceback holds the GPU's memory.
        import torch

        gc.collect()
        torch.cuda.empty_cache()
        warnings.warn(f"The GPU is too full for {checkpoint.name}: using the CPU.", stacklevel=3)
        backend = _start(checkpoint, tokenizer, engine, {**options, "device": "cpu"})
    if not checkpoint.settings.trained:
        warn_if_uncalibrated(prompter, f"{checkpoint.name} has no {SETTINGS_FILE} from training")
    elif engine == "vllm":  # The transformers backend checks an adapter weight by weight.
        with ExitStack() as on_failure:
            on_failure.callback(lambda: runtime.run(backend.close()))
            require_tags(backend, prompter, checkpoint.name)
            on_failure.pop_all()
    return backend, prompter


def _start(
    checkpoint: Checkpoint, tokenizer: Any, engine: str | None, options: dict[str, Any]
) -> Backend:
    from lovec.backends.local.four_bit import FourBitBackend, supports

    if engine == "vllm":
        from lovec.backends.local.vllm.backend import VLLMBackend

        if options.pop("device", None) not in (None, "cuda" if _has_gpu() else "cpu"):
            raise InputError("vLLM picks its own device. Choose GPUs with CUDA_VISIBLE_DEVICES.")
        return VLLMBackend(checkpoint, tokenizer, **options)
    device = options.get("device", "cpu" if "threads" in options else None)  # Threads are a CPU's.
    ours = {name: value for name, value in options.items() if name in (*_COUNTS, "layers")}
    others = sorted(options.keys() - ours.keys() - ({"device"} if device == "cpu" else set()))
    if engine is None and "layers" in options and not others and (device or not _has_gpu()):
        engine = "4bit" if supports(checkpoint) else None
    if engine != "4bit":
        from lovec.backends.local.transformers import TransformersBackend

        return TransformersBackend.load(checkpoint, tokenizer, **{**options, "device": device})
    if others:
        raise InputError(f"The 4-bit engine runs on the CPU, and takes no {', '.join(others)}.")
    return FourBitBackend.load(checkpoint, tokenizer, **ours)


def _has_gpu() -> bool:
    """Importing torch takes seconds, so it is asked only where a GPU's driver is installed."""
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return False
    import torch

    return torch.cuda.is_available()
