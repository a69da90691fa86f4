"""Taking the middle layers' states from a transformers model while it runs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from lovec.backends.kv_cache import STATES, Row


class _DeepEnough(Exception):
    """Ends a pass whose remaining layers nobody needs."""


@contextmanager
def watching(model: Any, layers: Sequence[int], rows: Sequence[Row]) -> Iterator[None]:
    """Store the states in the rows' caches. If all are shallow, leave the block after the last."""

    def store(layer: int, states: torch.Tensor) -> None:
        parts = states[0].float().cpu().split([len(tokens) for _, tokens in rows])
        for (cache, _), part in zip(rows, parts, strict=True):
            cache.extend((STATES, layer), part.numpy())
        if layer == max(layers) and all(cache.shallow for cache, _ in rows):
            raise _DeepEnough

    def entering(layer: int, _: object, args: Any, kwargs: Any) -> None:
        store(layer, args[0] if args else kwargs["hidden_states"])

    def leaving(layer: int, _: object, __: object, output: Any) -> None:
        store(layer, output[0])

    with ExitStack() as hooks, suppress(_DeepEnough):
        decoder, blocks = stack_of(model) if layers else (None, [])
        for layer in set(layers):
            hooks.enter_context(
                blocks[layer].register_forward_pre_hook(partial(entering, layer), with_kwargs=True)
                if layer < len(blocks)
                else decoder.register_forward_hook(partial(leaving, layer))
            )
        yield


def stack_of(model: Any) -> tuple[Any, Any]:
    """The module that holds a model's blocks, and the blocks."""
    depth = model.config.get_text_config().num_hidden_layers
    return next(
        (module, child)
        for module in model.get_decoder().modules()
        for child in module.children()
        if isinstance(child, torch.nn.ModuleList) and len(child) == depth
    )
