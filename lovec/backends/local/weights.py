"""Loading a transformers model and its adapter."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from lovec.backends.local.files import weight_files
from lovec.backends.local.four_bit.store import load_weights
from lovec.backends.local.packed import ATTENTION, is_exact
from lovec.checkpoints.checkpoint import ADAPTER_WEIGHTS, NO_HUB_KERNELS, Checkpoint, loading
from lovec.errors import ModelLoadError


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
        if is_exact(model):
            model.set_attn_implementation(ATTENTION)
    if checkpoint.adapter is not None:
        # Merging into weights of 16 bits or fewer would round much of the adapter away.
        can_merge = all(
            type(weight.data) is torch.Tensor
            and weight.dtype == torch.float32
            and not weight.is_meta
            for weight in model.parameters()
        )
        adapted = with_adapter(model, checkpoint.adapter, checkpoint.weights)
        model = adapted.merge_and_unload() if can_merge else adapted.get_base_model()
    return model.eval().requires_grad_(False)


def round_weights(model: Any, checkpoint: Checkpoint) -> None:
    """Give a model's matrices the values of its 4-bit copy, which is made if need be."""
    with loading(f"the 4-bit copy of {checkpoint.weights}"):
        copy = load_weights(checkpoint)
        for name, weight in model.named_parameters():
            if weight.ndim == 2:
                weight.copy_(torch.from_numpy(copy.rows(name.removesuffix(".weight"))))


def with_adapter(base: Any, adapter: Path, base_name: str) -> Any:
    """Return the peft model. Weights that don't fit are an error, where peft would only warn."""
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
