"""Taking the middle layers' states from a transformers model while it runs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import torch

from lovec.errors import ModelLoadError

States = dict[int, list[torch.Tensor]]
"""For each layer, the (token, width) states of each pass."""


class _DeepEnough(Exception):
    """Ends a pass whose remaining layers nobody needs."""


@contextmanager
def watching(model: Any, layers: Sequence[int], *, stop: bool = False) -> Iterator[States]:
    """Collect the states of the passes in this block. With `stop`, leave it after the deepest."""
    found: States = {layer: [] for layer in layers}

    def store(layer: int, states: torch.Tensor) -> None:
        found[layer].append(states[0].to("cpu", torch.float32, copy=True))
        if stop and layer == max(layers):
            raise _DeepEnough

    def entering(layer: int, _: object, args: Any, kwargs: Any) -> None:
        store(layer, args[0] if args else kwargs["hidden_states"])

    def leaving(layer: int, _: object, __: object, output: Any) -> None:
        store(layer, output[0])

    with ExitStack() as hooks, suppress(_DeepEnough):
        for layer in set(layers):
            decoder, blocks = stack_of(model)
            hooks.enter_context(
                blocks[layer].register_forward_pre_hook(partial(entering, layer), with_kwargs=True)
                if layer < len(blocks)
                else decoder.register_forward_hook(partial(leaving, layer))
            )
        yield found


@contextmanager
def starting_at(model: Any, layer: int, states: torch.Tensor) -> Iterator[None]:
    """Skip the blocks below `layer`, and put its (token, width) `states` in their place."""
    blocks = stack_of(model)[1]
    skipped = blocks[:layer]
    for number in range(layer):
        blocks[number] = _Replay(states)
    try:
        yield
    finally:
        for number, block in enumerate(skipped):
            blocks[number] = block


class _Replay(torch.nn.Module):
    def __init__(self, states: torch.Tensor) -> None:
        super().__init__()
        self.states = states

    def forward(self, stream: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return self.states[None].to(stream)


def stack_of(model: Any) -> tuple[Any, Any]:
    """The module that holds a model's blocks, and the blocks."""
    depth = model.config.get_text_config(decoder=True).num_hidden_layers
    for module in chain(model.get_decoder().modules(), model.modules()):
        for child in module.children():
            if isinstance(child, torch.nn.ModuleList) and len(child) == depth:
                return module, child
    raise ModelLoadError(f"The layers of a {type(model).__name__} can't be watched.")
