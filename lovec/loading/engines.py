"""Choosing an engine, and starting it in this process."""

import shutil
from functools import partial
from typing import Any, Literal, get_args

from lovec import runtime
from lovec.backends.base import Backend
from lovec.checkpoints.checkpoint import Checkpoint, on_best_device
from lovec.checkpoints.settings import SETTINGS_FILE
from lovec.errors import InputError
from lovec.loading.tags import require_tags, warn_if_uncalibrated
from lovec.text.prompts import Prompter
from lovec.types.checks import check_count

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
        check_count(options[name], name)
    if checkpoint.settings.has_probe:
        from lovec.scorers.probe import Probe

        options["layers"] = Probe.load(checkpoint.folder).layers
    prompter = Prompter(checkpoint.settings, tokenizer := read_tokenizer(checkpoint))
    device = options.pop("device", "cpu" if "threads" in options else None)  # Threads are a CPU's.
    start = partial(_start, checkpoint, tokenizer, engine, options)
    is_placed = engine == "vllm" or "device_map" in options
    backend = start(device) if is_placed else on_best_device(start, device)
    if not checkpoint.settings.trained:
        warn_if_uncalibrated(prompter, f"{checkpoint.name} has no {SETTINGS_FILE} from training")
    elif engine == "vllm":  # The transformers backend checks an adapter weight by weight.
        try:
            require_tags(backend, prompter, checkpoint.name)
        except BaseException:
            runtime.run(backend.close())
            raise
    return backend, prompter


def _start(
    checkpoint: Checkpoint,
    tokenizer: Any,
    engine: str | None,
    options: dict[str, Any],
    device: str | None,
) -> Backend:
    from lovec.backends.local.four_bit import FourBitBackend, supports

    if engine == "vllm":
        from lovec.backends.local.vllm.backend import VLLMBackend

        if device not in (None, "cuda" if _has_gpu() else "cpu"):
            raise InputError("vLLM picks its own device. Choose GPUs with CUDA_VISIBLE_DEVICES.")
        return VLLMBackend(checkpoint, tokenizer, **options)
    others = sorted(options.keys() - {*_COUNTS, "layers"})
    is_free = engine is None and "layers" in options and not others
    if is_free and (device == "cpu" if device else not _has_gpu()) and supports(checkpoint):
        engine = "4bit"
    if engine != "4bit":
        from lovec.backends.local.transformers import TransformersBackend

        rounded = is_free and checkpoint.settings.four_bit  # Its probe is right for those weights.
        return TransformersBackend.load(
            checkpoint, tokenizer, device=device, rounded=rounded, **options
        )
    if others or device not in (None, "cpu"):
        refused = ", ".join(others) or f"device {device}"
        raise InputError(f"The 4-bit engine runs on the CPU, and takes no {refused}.")
    return FourBitBackend.load(checkpoint, tokenizer, **options)


def _has_gpu() -> bool:
    """Importing torch takes seconds, so it is asked only where a GPU's driver is installed."""
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return False
    import torch

    return torch.cuda.is_available()
