"""Loading a transformers model for inference: adapter merged, weights laid out for the CPU."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from lovec.backends.packed import ATTENTION
from lovec.checkpoints.checkpoint import ADAPTER_WEIGHTS, Checkpoint, loading
from lovec.errors import ModelLoadError


def best_device() -> torch.device:
    """The accelerator, if there is one, or else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def default_dtype(device: torch.device) -> str | torch.dtype:
    """The checkpoint's own type on CUDA, and float32 elsewhere."""
    return "auto" if device.type == "cuda" else torch.float32


def load_model(
    checkpoint: Checkpoint, device: str | None, dtype: str | torch.dtype | None, **options: Any
) -> Any:
    """The model on `device`, by default the best there is. `options` go to transformers."""
    with loading(f"the model {checkpoint.weights}"):
        place = torch.device(device) if device else best_device()
        model: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.weights,
            dtype=dtype or default_dtype(place),
            **{"device_map": place, **options},
        )
        layers = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
        if not model.is_backend_compatible() or layers - {"full_attention", "sliding_attention"}:
            raise ModelLoadError(
                f"{type(model).__name__} has layers other than plain attention, which the "
                "transformers backend can't batch. Use backend='vllm' or a server."
            )
        model.set_attn_implementation(ATTENTION)
    if checkpoint.adapter is not None:
        model = merge_adapter(model, checkpoint.adapter, checkpoint.weights)
    model.eval().requires_grad_(False)
    if _can_pack(model):
        for name, module in list(model.named_modules()):
            if type(module) is torch.nn.Linear:
                model.set_submodule(name, _PackedLinear(module))
                module.weight = None  # type: ignore[assignment]  # Free it now, not at the end.
    return model


def merge_adapter(base: Any, adapter: Path, base_name: str) -> Any:
    """Fold the adapter into the weights. peft only warns of weights that don't fit; we raise."""
    from peft import (
        PeftConfig,
        get_peft_model,
        get_peft_model_state_dict,
        set_peft_model_state_dict,
    )
    from safetensors.torch import load_file

    with loading(f"the adapter in {adapter}, which may be corrupt"):
        weights = load_file(adapter / ADAPTER_WEIGHTS)
        config = PeftConfig.from_pretrained(str(adapter))
        config.base_model_name_or_path = None
        model = get_peft_model(base, config)
        expected = get_peft_model_state_dict(model, save_embedding_layers=False)
        misfits = sorted(
            name
            for name in weights.keys() | expected.keys()
            if name not in weights
            or name not in expected
            or weights[name].shape != expected[name].shape
        )
        if misfits:
            raise ModelLoadError(
                f"The adapter in {adapter} is for another base model than {base_name}: "
                f"{len(misfits)} of its weights don't fit, such as {misfits[0]}."
            )
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise ValueError("some weights are not finite numbers")
        set_peft_model_state_dict(model, weights)
        return model.merge_and_unload()


def _can_pack(model: Any) -> bool:
    return (
        model.device.type == "cpu"
        and model.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


class _PackedLinear(torch.nn.Module):
    """A linear layer whose weights are stored in the order that oneDNN reads them.

    The default kernel reorders them on every call, which dominates a pass over a few tokens.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 16)
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs, self.packed, self.bias, "none", [], ""
        )
        return outputs
