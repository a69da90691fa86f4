"""What probe-taught SFT takes from the base model: its next tokens, and what a LoRA would read."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any, TypedDict

import torch
from tqdm.auto import tqdm

from lovec.cache import Cache
from lovec.errors import InputError
from lovec.text.prompts import Prompter
from lovec.training.packing import PrefixTree
from lovec.training.pairs import tokenize_answer
from lovec.types.rated import RatedAnswer

_TOP_TOKENS = 32
_ANSWERS_PER_PASS = 3


class Lesson(TypedDict):
    """The base model's view of one answer.

    Attributes:
        ends: For the prompt's last token and each of the answer's, where in the answer it ends.
        top_ids: The likeliest next tokens at each of those.
        top_logprobs: Their log-probabilities.
        states: (sentence, layer, view, width) inputs of the watched modules. The two views are
            the sentence's last token and the mean of its tokens.
    """

    ends: list[int]
    top_ids: torch.Tensor
    top_logprobs: torch.Tensor
    states: torch.Tensor


def value_projections(model: Any) -> dict[str, torch.nn.Module]:
    """Each layer's `v_proj`. Its input is the layer's hidden state, normalised."""
    decoder = set(model.get_decoder().modules())  # A vision tower has such modules too.
    values = {n: m for n, m in model.named_modules() if n.endswith(".v_proj") and m in decoder}
    if not values:
        raise InputError(f"{model.name_or_path} has no v_proj modules, whose inputs are probed.")
    return values


@torch.no_grad()
def read_answers(
    model: Any,
    prompter: Prompter,
    rows: Sequence[RatedAnswer],
    watched: Mapping[str, torch.nn.Module],
) -> list[Lesson]:
    """Read a few answers in one forward pass, and record the inputs of the `watched` modules."""
    tree = PrefixTree()
    layouts = []
    for row in rows:
        ids, ends = tokenize_answer(prompter, row, row.answer)
        first = bisect_left(ends, 1) - 1
        layouts.append((tree.add(ids)[first:], ends[first:]))
    kept = torch.tensor([place for places, _ in layouts for place in places], device=model.device)

    inputs: list[torch.Tensor] = []
    hooks = [
        module.register_forward_pre_hook(lambda _, args: inputs.append(args[0][0, kept]))
        for module in watched.values()
    ]
    try:
        tensors = tree.inputs_for(model)
        logits = model(**tensors, logits_to_keep=kept, use_cache=False).logits[0]
    finally:
        for hook in hooks:
            hook.remove()

    sizes = [len(places) for places, _ in layouts]
    outputs = (*logits.float().log_softmax(dim=-1).topk(_TOP_TOKENS), torch.stack(inputs, dim=1))
    parts = (tensor.cpu().split(sizes) for tensor in outputs)
    return [
        Lesson(
            ends=ends,
            top_ids=ids.clone(),
            top_logprobs=top.clone(),
            states=_views(states, _spans(row, ends)),
        )
        for row, (_, ends), top, ids, states in zip(rows, layouts, *parts, strict=True)
    ]


def read_cached(
    model: Any,
    prompter: Prompter,
    rows: Sequence[RatedAnswer],
    watched: Mapping[str, torch.nn.Module],
    cache: Cache,
    scope: object,
) -> list[Lesson]:
    """Return `read_answers` for any number of rows. `scope` tells the model from others."""
    known_by = ["lesson", scope, prompter.settings.model_dump(), list(watched)]
    lessons: list[Lesson] = []
    for start in tqdm(range(0, len(rows), _ANSWERS_PER_PASS), desc="Reading the answers"):
        some = rows[start : start + _ANSWERS_PER_PASS]
        key = [*known_by, *(row.model_dump() for row in some)]
        if (stored := cache.get(key)) is None:
            torch.save(read_answers(model, prompter, some, watched), file := BytesIO())
            cache.put(key, stored := file.getvalue())
        lessons += torch.load(BytesIO(stored), weights_only=True)
    return lessons


def _spans(row: RatedAnswer, ends: list[int]) -> list[slice]:
    """Each sentence's tokens."""
    return [
        slice(bisect_left(ends, sentence.start + 1), bisect_left(ends, sentence.end) + 1)
        for sentence in row.sentences
    ]


def _views(states: torch.Tensor, spans: list[slice]) -> torch.Tensor:
    views = [torch.stack([states[span][-1], states[span].mean(dim=0)], dim=1) for span in spans]
    return torch.stack(views).half() if views else torch.empty(0)
