"""Laying a transformers model's weights out for an x86 CPU, which speeds up short passes."""

from typing import Any

import torch

PRIVATE_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise")
"""oneDNN operators that torch has no public form of. Without them, its default kernel is used."""


def pack_weights(model: Any) -> None:
    """Replace a model's linear layers by packed ones, if the CPU has kernels for its weights."""
    has_bfloat16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    types = (torch.float32, torch.bfloat16) if has_bfloat16 else (torch.float32,)
    if (
        all(
            type(weight.data) is torch.Tensor and weight.is_cpu and weight.dtype in types
            for weight in model.parameters()
        )
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and all(hasattr(torch.ops.mkldnn, name) for name in PRIVATE_OPERATORS)
    ):
        for name, module in list(model.named_modules()):
            if type(module) is torch.nn.Linear and ".lora_" not in name:  # peft reads those.
                model.set_submodule(name, _PackedLinear(module))
                module.weight = None  # type: ignore[assignment]  # Free it now, not at the end.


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
