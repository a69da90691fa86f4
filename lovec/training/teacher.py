"""What probe-taught SFT takes from the base model: its next tokens, and what a LoRA would read."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import ExitStack
from io import BytesIO
from typing import Any, TypedDict

import torch
from tqdm.auto import tqdm

from lovec.cache import Cache
from lovec.errors import InputError
from lovec.text.prompts import Prompter
from lovec.training.pairs import tokenize_answer
from lovec.types.rated import RatedAnswer

_TOP_TOKENS = 32


class Lesson(TypedDict):
    """What the base model computes on one answer without tags.

    Attributes:
        ends: For the prompt's last token and each of the answer's, where in the answer it ends.
        top_ids: The likeliest next tokens at each of those.
        top_logprobs: Their log-probabilities.
        states: For each rated answer's sentence, the (layer, view, width) inputs of `v_proj`.
            The two views are the sentence's last token and the mean of its tokens.
    """

    ends: list[int]
    top_ids: torch.Tensor
    top_logprobs: torch.Tensor
    states: list[torch.Tensor]


def value_projections(model: Any) -> list[Any]:
    """Return each layer's `v_proj`. Its input is the layer's hidden state, normalised."""
    values = [m for name, m in model.get_decoder().named_modules() if name.endswith(".v_proj")]
    if not values:
        raise InputError(f"{model.name_or_path} has no v_proj modules, whose inputs are probed.")
    return values


def read_lessons(
    model: Any, prompter: Prompter, rows: Sequence[RatedAnswer], cache: Cache, scope: object
) -> list[Lesson]:
    """Return each row's lesson, from the cache if it can. `scope` tells the model from others."""
    lessons = []
    for row in tqdm(rows, desc="Reading the answers"):
        key = ["lesson", scope, prompter.settings.model_dump(), row.model_dump()]
        if (stored := cache.get(key)) is None:
            torch.save(_read(model, prompter, row), file := BytesIO())
            cache.put(key, stored := file.getvalue())
        lessons.append(torch.load(BytesIO(stored), map_location="cpu", weights_only=True))
    return lessons


@torch.no_grad()
def _read(model: Any, prompter: Prompter, row: RatedAnswer) -> Lesson:
    ids, ends = tokenize_answer(prompter, row, row.answer)
    ends = ends[bisect_left(ends, 1) - 1 :]
    inputs: list[torch.Tensor] = []
    with ExitStack() as hooks:
        for module in value_projections(model):
            hooks.enter_context(module.register_forward_pre_hook(lambda _, x: inputs.append(x[0])))
        tokens = torch.tensor([ids], device=model.device)
        logits = model(tokens, logits_to_keep=len(ends), use_cache=False).logits[0]
    top = logits.float().log_softmax(dim=-1).topk(_TOP_TOKENS)
    states = torch.cat(inputs)[:, -len(ends) :]
    sentences = [
        states[:, bisect_left(ends, sentence.start + 1) : bisect_left(ends, sentence.end) + 1]
        for sentence in row.sentences
        if row.is_rated
    ]
    views = [torch.stack([part[:, -1], part.mean(dim=1)], dim=1).half() for part in sentences]
    return Lesson(ends=ends, top_ids=top.indices, top_logprobs=top.values, states=views)
