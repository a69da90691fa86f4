"""Starting an engine in this process."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal

from lovec import runtime
from lovec.backends.base import Backend
from lovec.checkpoints.checkpoint import Checkpoint, load_tokenizer
from lovec.checkpoints.settings import SETTINGS_FILE
from lovec.errors import InputError
from lovec.loading.tags import require_tags, warn_if_uncalibrated
from lovec.text.prompts import Prompter

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


Engine = Literal["transformers", "4bit", "vllm"]


def load(
    checkpoint: Checkpoint, engine: str | None, options: dict[str, Any]
) -> tuple[Backend, Prompter]:
    """Load a model into this process."""
    make: Callable[..., Backend]
    read_tokenizer: Callable[[str], PreTrainedTokenizerBase] = load_tokenizer
    engine = engine or _default_engine(checkpoint, options)
    if checkpoint.settings.has_probe:
        from lovec.scorers.probe import Probe

        if engine == "vllm":
            raise InputError(
                "vLLM gives no hidden states for the probe. Serve the model with it, and pass "
                f"scorer='{checkpoint.name}' to from_server."
            )
        options = {**options, "layers": Probe.load(checkpoint.folder).layers}
    if engine == "4bit":
        from lovec.backends.local.four_bit import FourBitBackend, tokenizer_of

        make, read_tokenizer = FourBitBackend.load, tokenizer_of
        options = {name: v for name, v in options.items() if (name, v) != ("device", "cpu")}
        if unknown := ", ".join(sorted(options.keys() - {"layers", "threads"})):
            raise InputError(f"The 4-bit engine runs on the CPU, and takes no {unknown}.")
    elif engine == "transformers":
        from lovec.backends.local.transformers import TransformersBackend

        make = TransformersBackend.load
    elif engine == "vllm":
        from lovec.backends.local.vllm import VLLMBackend

        make = VLLMBackend
    else:
        raise InputError(f"backend must be 'transformers', '4bit' or 'vllm', not {engine!r}.")
    tokenizer = read_tokenizer(checkpoint.weights)
    prompter = Prompter(checkpoint.settings, tokenizer)
    backend = make(checkpoint, tokenizer, **options)
    if not checkpoint.settings.trained:
        warn_if_uncalibrated(prompter, f"{checkpoint.name} has no {SETTINGS_FILE} from training")
    elif engine == "vllm":  # The transformers backend checks an adapter weight by weight.
        with ExitStack() as on_failure:
            on_failure.callback(lambda: runtime.run(backend.close()))
            require_tags(backend, prompter, checkpoint.name)
            on_failure.pop_all()
    return backend, prompter


def _default_engine(checkpoint: Checkpoint, options: dict[str, Any]) -> Engine:
    """4 bits for a model with a probe, unless there is a GPU or an option for transformers."""
    if not checkpoint.probe or options.keys() - {"threads", "device"}:
        return "transformers"
    from lovec.backends.local.four_bit import supports

    on_cpu = options["device"] == "cpu" if options.get("device") else not _has_gpu()
    return "4bit" if on_cpu and supports(checkpoint.weights) else "transformers"


def _has_gpu() -> bool:
    """Importing torch takes seconds, so it is asked only where a GPU's driver is installed."""
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return False
    import torch

    return torch.cuda.is_available()
