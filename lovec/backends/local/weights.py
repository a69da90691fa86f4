"""Loading a transformers model: its adapter, and its weights laid out for the CPU."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from lovec.backends.local.files import weight_files
from lovec.backends.local.packed import ATTENTION, is_exact
from lovec.checkpoints.checkpoint import ADAPTER_WEIGHTS, NO_HUB_KERNELS, Checkpoint, loading
from lovec.errors import ModelLoadError

PRIVATE_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise")
"""oneDNN operators that torch has no public form of. Without them, its default kernel is used."""


def load_model(
    checkpoint: Checkpoint, device: str | None, dtype: str | torch.dtype | None, **options: Any
) -> Any:
    """The model on `device`, by default the best there is. `options` go to transformers."""
    with loading(f"the model {checkpoint.weights}"):
        best = torch.accelerator.current_accelerator(check_available=True)
        place = torch.device(device or best or "cpu")
        weight_files(checkpoint)
        model: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.weights,
            dtype=dtype or ("auto" if place.type == "cuda" else torch.float32),
            **{"device_map": place, **NO_HUB_KERNELS, **checkpoint.hub, **options},
        )
        if exact := is_exact(model):
            model.set_attn_implementation(ATTENTION)
    plain = _is_plain(model, torch.float32)
    has_bfloat16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    can_pack = plain or (has_bfloat16 and _is_plain(model, torch.bfloat16))
    if checkpoint.adapter is not None:
        adapted = _with_adapter(model, checkpoint.adapter, checkpoint.weights)
        # Merging into weights of 16 bits or fewer would round much of the adapter away.
        model = adapted.merge_and_unload() if plain else adapted.get_base_model()
    model.eval().requires_grad_(False)
    if exact and can_pack and _has_kernels(model):
        for name, module in list(model.named_modules()):
            if type(module) is torch.nn.Linear and ".lora_" not in name:  # peft reads those.
                model.set_submodule(name, _PackedLinear(module))
                module.weight = None  # type: ignore[assignment]  # Free it now, not at the end.
    return model


def merge_adapter(base: Any, adapter: Path, base_name: str) -> Any:
    """Fold the adapter into the weights."""
    return _with_adapter(base, adapter, base_name).merge_and_unload()


def _with_adapter(base: Any, adapter: Path, base_name: str) -> Any:
    """The peft model. peft only warns of weights that don't fit; we raise."""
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
        # Beside an offloaded layer, they have no memory.
        for name, module in model.named_modules():
            if name.endswith(("lora_A", "lora_B")) and any(w.is_meta for w in module.parameters()):
                layer: Any = model.get_submodule(name.rpartition(".")[0]).base_layer
                module.to_empty(device=layer._hf_hook.execution_device)
        set_peft_model_state_dict(model, weights)
        return model


def _is_plain(model: Any, dtype: torch.dtype) -> bool:
    """Whether every weight is in memory in that type: not quantised or offloaded."""
    return all(
        type(weight.data) is torch.Tensor and weight.dtype == dtype and not weight.is_meta
        for weight in model.parameters()
    )


def _has_kernels(model: Any) -> bool:
    return (
        all(weight.is_cpu for weight in model.parameters())
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and all(hasattr(torch.ops.mkldnn, name) for name in PRIVATE_OPERATORS)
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
