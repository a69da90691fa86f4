"""A cheaper way to read preference pairs, for `frozen_states`. The probabilities are the same."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from lovec.probing.packing import PrefixTree, attention_windows


class PairReader:
    """Reads what a pair's two sides share once, and the layers below the adapter once for all runs.

    Args:
        folder: Keeps the states that leave the last frozen layer.
        scope: All that those states depend on, but for the tokens.
    """

    def __init__(self, model: Any, folder: str, scope: object) -> None:
        self._dtype, self._windows = model.dtype, attention_windows(model)
        layers = model.get_decoder().layers
        self._frozen = list(takewhile(_is_frozen, layers))
        self._folder, self._scope = Path(folder).expanduser(), [scope, len(self._frozen)]
        self._folder.mkdir(parents=True, exist_ok=True)

    def logprobs(
        self, model: Any, ids: torch.Tensor, answers: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-probabilities of the chosen answers, and of the rejected ones.

        Args:
            ids: All chosen rows and then all rejected ones, padded on the right.
            answers: True at the tokens of an answer.
        """
        count = len(ids) // 2
        pairs = [self._read(model, ids[i::count], answers[i::count]) for i in range(count)]
        chosen, rejected = torch.stack(pairs).unbind(dim=1)
        return chosen, rejected

    def _read(self, model: Any, ids: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
        sides, at = answers[:, 1:].nonzero(as_tuple=True)
        rows = [ids[side, : int(at[sides == side][-1]) + 1].tolist() for side in (0, 1)]
        tree = PrefixTree()
        places = list(map(tree.add, rows))
        wanted = [places[side][i] for side, i in zip(sides.tolist(), at.tolist(), strict=True)]
        kept, row = torch.tensor(wanted, device=ids.device).unique(return_inverse=True)
        inputs = tree.inputs(self._dtype, self._windows, ids.device)
        with self._remembering(rows, ids.device):
            logits: torch.Tensor = model(**inputs, logits_to_keep=kept, use_cache=False).logits[0]
        each = logits.log_softmax(dim=-1, dtype=torch.float32)[row, ids[sides, at + 1]]
        return each.new_zeros(2).index_add(0, sides, each)

    @contextmanager
    def _remembering(self, rows: list[list[int]], device: torch.device) -> Iterator[None]:
        """Within it, the frozen layers' output is stored, or stands in for them if it is there."""
        name = hashlib.sha256(json.dumps([self._scope, rows]).encode()).hexdigest()
        file = self._folder / f"{name}.safetensors"

        def store(layer: Any, inputs: Any, states: torch.Tensor) -> None:
            part = file.with_suffix(f".{os.getpid()}")
            save_file({"states": states.detach().contiguous()}, part)
            part.replace(file)

        with ExitStack() as undo:
            if file.exists():
                states = load_file(file)["states"].to(device)
                for layer in self._frozen:
                    layer.forward = lambda *args, **kwargs: states
                    undo.callback(delattr, layer, "forward")
            elif self._frozen:
                undo.enter_context(self._frozen[-1].register_forward_hook(store))
            yield


def _is_frozen(layer: torch.nn.Module) -> bool:
    return not any(weight.requires_grad for weight in layer.parameters())
