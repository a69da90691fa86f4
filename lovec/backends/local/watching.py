"""Taking the middle layers' states from a transformers model while it runs.

`output_hidden_states` would keep every layer's, and some families number them differently.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch

from lovec.errors import ModelLoadError


@contextmanager
def watching(model: Any, layers: Sequence[int]) -> Iterator[dict[int, torch.Tensor]]:
    """Collect each layer's float32 (token, width) states in the pass that runs in this block."""
    found: dict[int, torch.Tensor] = {}

    def entering(layer: int, _: object, args: Any, kwargs: Any) -> None:
        stream = args[0] if args else kwargs["hidden_states"]
        found[layer] = stream[0].to("cpu", torch.float32, copy=True)

    def leaving(layer: int, module: object, _: object, output: Any) -> None:
        entering(layer, module, [output[0]], {})

    decoder, blocks = _stack_of(model) if layers else (model, [])
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                blocks[layer].register_forward_pre_hook(partial(entering, layer), with_kwargs=True)
                if layer < len(blocks)
                else decoder.register_forward_hook(partial(leaving, layer))
            )
        yield found


def _stack_of(model: Any) -> tuple[Any, Any]:
    """Return the module that holds a model's blocks, and the blocks."""
    depth = model.config.get_text_config(decoder=True).num_hidden_layers
    for module in chain(model.get_decoder().modules(), model.modules()):
        for child in module.children():
            if isinstance(child, torch.nn.ModuleList) and len(child) == depth:
                return module, child
    raise ModelLoadError(f"The layers of a {type(model).__name__} can't be watched.")
