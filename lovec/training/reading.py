"""One pass of the base model over the untagged answers: what it would write, and its states."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import torch

from lovec.prompts import Prompter
from lovec.rated import RatedAnswer
from lovec.training.packing import PrefixTree

TOP_TOKENS = 32


class Reading(TypedDict):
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
    top = logits.float().log_softmax(dim=-1).topk(TOP_TOKENS)
    parts = (tensor.cpu().split(sizes) for tensor in (*top, torch.stack(inputs, dim=1)))
    return [
        Reading(
            ends=ends,
            top_ids=ids.clone(),
            top_logprobs=logprobs.clone(),
            states=_sentence_states(row, ends, states),
        )
        for row, (_, ends), logprobs, ids, states in zip(rows, layouts, *parts, strict=True)
    ]


def _sentence_states(row: RatedAnswer, ends: list[int], states: torch.Tensor) -> torch.Tensor:
    views = []
    for sentence in row.sentences:
        tokens = states[bisect_left(ends, sentence.start + 1) : bisect_left(ends, sentence.end) + 1]
        views.append(torch.stack([tokens[-1], tokens.mean(dim=0)], dim=1))
    return torch.stack(views).half()
