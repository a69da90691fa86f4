"""Taking the middle layers' states from a transformers model while it runs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import torch

from lovec.backends.local.kv_cache import STATES, Row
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


def store_states(states: States, rows: Sequence[Row]) -> None:
    """Give each row's cache its share of the last tokens' states."""
    sizes = [len(tokens) for _, tokens in rows]
    for layer, passes in states.items():
        parts = torch.cat(passes)[-sum(sizes) :].split(sizes)
        for (cache, _), part in zip(rows, parts, strict=True):
            cache.extend((STATES, layer), part.numpy())


def stack_of(model: Any) -> tuple[Any, Any]:
    """The module that holds a model's blocks, and the blocks."""
    depth = model.config.get_text_config(decoder=True).num_hidden_layers
    for module in chain(model.get_decoder().modules(), model.modules()):
        for child in module.children():
            if isinstance(child, torch.nn.ModuleList) and len(child) == depth:
                return module, child
    raise ModelLoadError(f"The layers of a {type(model).__name__} can't be watched.")
