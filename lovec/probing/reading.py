"""One pass of the base model over the untagged answers: what it would write, and its states."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import torch

from lovec.errors import InputError
from lovec.probing.packing import PrefixTree
from lovec.text.prompts import Prompter
from lovec.types.rated import RatedAnswer

TOP_TOKENS = 32
ANSWERS_PER_PASS = 3


class Reading(TypedDict):
    """The base model's view of one answer.

    Attributes:
        ends: For the prompt's last token and each of the answer's, where in the answer it ends.
        top_ids: The likeliest next tokens at each of those.
        top_logprobs: Their log-probabilities.
        sentence_logprobs: The mean log-probability of each sentence's tokens.
        states: (sentence, layer, view, width) inputs of the watched modules. The two views are
            the sentence's last token and the mean of its tokens.
    """

    ends: list[int]
    top_ids: torch.Tensor
    top_logprobs: torch.Tensor
    sentence_logprobs: list[float]
    states: torch.Tensor


def value_projections(model: Any) -> dict[str, torch.nn.Module]:
    """Each layer's `v_proj`. Its input is the layer's hidden state, normalised."""
    values = {name: module for name, module in model.named_modules() if name.endswith(".v_proj")}
    if not values:
        raise InputError(f"{model.name_or_path} has no v_proj modules, whose inputs are probed.")
    return values


def tokenize_answer(prompter: Prompter, row: RatedAnswer, text: str) -> tuple[list[int], list[int]]:
    """The ids of the row's prompt and `text`, and where each token ends, counted from `text`."""
    assert prompter.tokenizer is not None
    prompt = prompter.render(row.question, row.passages)
    encoded = prompter.tokenizer(
        prompt + text, add_special_tokens=False, return_offsets_mapping=True
    )
    return encoded["input_ids"], [end - len(prompt) for _, end in encoded["offset_mapping"]]


@torch.no_grad()
def read_answers(
    model: Any,
    prompter: Prompter,
    rows: Sequence[RatedAnswer],
    watched: Mapping[str, torch.nn.Module],
) -> list[Reading]:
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
        tensors = {name: t.to(model.device) for name, t in tree.inputs(model.dtype).items()}
        logits = model(**tensors, logits_to_keep=kept, use_cache=False).logits[0]
    finally:
        for hook in hooks:
            hook.remove()

    sizes = [len(places) for places, _ in layouts]
    logprobs = logits.float().log_softmax(dim=-1)
    following = tensors["input_ids"][0, kept].roll(-1)
    written = logprobs.gather(1, following[:, None])[:, 0].roll(1)
    outputs = (*logprobs.topk(TOP_TOKENS), written, torch.stack(inputs, dim=1))
    parts = (tensor.cpu().split(sizes) for tensor in outputs)
    return [
        Reading(
            ends=ends,
            top_ids=ids.clone(),
            top_logprobs=top.clone(),
            sentence_logprobs=[own[span].mean().item() for span in _spans(row, ends)],
            states=torch.stack([_views(states[span]) for span in _spans(row, ends)]).half(),
        )
        for row, (_, ends), top, ids, own, states in zip(rows, layouts, *parts, strict=True)
    ]


def _spans(row: RatedAnswer, ends: list[int]) -> list[slice]:
    """Each sentence's tokens."""
    return [
        slice(bisect_left(ends, sentence.start + 1), bisect_left(ends, sentence.end) + 1)
        for sentence in row.sentences
    ]


def _views(tokens: torch.Tensor) -> torch.Tensor:
    return torch.stack([tokens[-1], tokens.mean(dim=0)], dim=1)
