"""One pass of the base model over the untagged answers: what it would write, and its states."""

from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

import torch
from safetensors.torch import load, save
from tqdm.auto import tqdm

from lovec.cache import Cache
from lovec.errors import InputError
from lovec.probing.packing import PrefixTree
from lovec.text.prompts import Prompter
from lovec.types.rated import RatedAnswer

TOP_TOKENS = 32
ANSWERS_PER_PASS = 3

_ANSWERS_PER_LOOKUP = 60  # Bounds the memory that readings take while they are text.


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
    decoder = set(model.get_decoder().modules())  # A vision tower has such modules too.
    values = {n: m for n, m in model.named_modules() if n.endswith(".v_proj") and m in decoder}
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
        tensors = tree.inputs_for(model)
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
            states=_views(states, _spans(row, ends)),
        )
        for row, (_, ends), top, ids, own, states in zip(rows, layouts, *parts, strict=True)
    ]


def read_cached(
    model: Any,
    prompter: Prompter,
    rows: Sequence[RatedAnswer],
    watched: Mapping[str, torch.nn.Module],
    cache: Cache,
    scope: object,
) -> list[Reading]:
    """`read_answers` for any number of rows. `scope` tells the model from others."""
    readings: list[Reading] = []
    for start in tqdm(range(0, len(rows), _ANSWERS_PER_LOOKUP), desc="Reading the answers"):
        stored = cache.map(
            lambda some: list(map(_encode, read_answers(model, prompter, some, watched))),
            rows[start : start + _ANSWERS_PER_LOOKUP],
            key=lambda row: row.model_dump(),
            scope=["readings", scope, prompter.settings.model_dump(), list(watched)],
            chunk=ANSWERS_PER_PASS,
        )
        readings += [cast(Reading, lists | load(b64decode(tensors))) for lists, tensors in stored]
    return readings


def _encode(reading: Reading) -> tuple[dict[str, object], str]:
    tensors = {name: v for name, v in reading.items() if isinstance(v, torch.Tensor)}
    lists = {name: v for name, v in reading.items() if name not in tensors}
    return lists, b64encode(save(tensors)).decode()


def _spans(row: RatedAnswer, ends: list[int]) -> list[slice]:
    """Each sentence's tokens."""
    return [
        slice(bisect_left(ends, sentence.start + 1), bisect_left(ends, sentence.end) + 1)
        for sentence in row.sentences
    ]


def _views(states: torch.Tensor, spans: list[slice]) -> torch.Tensor:
    views = [torch.stack([states[span][-1], states[span].mean(dim=0)], dim=1) for span in spans]
    return torch.stack(views).half() if views else torch.empty(0)
