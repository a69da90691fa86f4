"""Ranking passages by how much a local model attends to them as it reads the question.

A small model finds the right passage far more often than it answers from it, when others stand
beside it. One attention head shows what it found. That head uses no positions, so it can be worked
out from the hidden states that any local engine gives.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from lovec.documents.chunks import blocks_of
from lovec.generation.draft import Draft
from lovec.retrieval.heads import own_weights
from lovec.retrieval.passages import add_passages
from lovec.retrieval.queries import recent_chat, recent_messages
from lovec.scorers.base import model_of
from lovec.scorers.reading import read_end
from lovec.types.filtering import GAP
from lovec.types.passage import Passage

ATTENTION = "attention"
"""The name, among a probe's retrieval heads, of that head's matrices for queries and keys."""

_CUE = "Quote the sentence of the context that answers this."

_LEAST_OF_A_BLOCK = 0.3
"""An excerpt spans the blocks that get this part of the attention that the foremost one gets."""

_SHORT = 400
"""A passage of up to so many characters is its own excerpt."""


class Attention(NamedTuple):
    """What a writer attends to.

    Attributes:
        shares: The passages with their shares of its attention, largest first.
        excerpts: For some, the text with `[…]` for the first and last blocks, if passed over.
    """

    shares: dict[Passage, float]
    excerpts: dict[Passage, str]


async def read_attention(draft: Draft, found: tuple[Passage, ...], budget: int) -> Attention:
    """Have the writer read the passages and the question, and return what it attends to.

    That is nothing unless the writer is the scorer's model, and the scorer has the matrices.

    Args:
        budget: The most tokens of passages to read. Later ones are cut or left out.
    """
    model, reader, messages = draft.model, model_of(draft.scorer), draft.claim.messages
    matrices = own_weights(draft.scorer).get(ATTENTION)
    if matrices is None or reader is None or reader.backend is not model.backend:
        return Attention({}, {})
    reading = Draft(model, draft.scorer, recent_messages(messages))
    reading.instruct(_CUE)
    if len(passages := add_passages(reading, (), found, budget, reserve=1)) < 2:
        return Attention(dict.fromkeys(passages, 1.0), {})
    draft.answer.usage += reading.answer.usage
    prompter, text = model.prompter, reading.views[0].transcript('"').text
    assert prompter.tokenizer is not None
    encoded = prompter.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ends = np.array(encoded["offset_mapping"])[:, 1]
    stop = text.rindex(f"\n\n{_CUE}")
    first, last = ends.searchsorted([stop - len(recent_chat(messages[-1:])), stop], "right")
    states = await read_end(model, text, len(ends))
    asking = [*range(first, max(last, first + 1)), len(ends) - 1]
    weights = _attend(states[:, states.shape[1] // 2], asking, matrices)
    # The question's tokens count for half, and so does the one that a quotation would follow.
    halves = np.array([weights[:-1].mean(axis=0), weights[-1]])

    def share_out(parts: list[str], stop: int = 0) -> tuple[np.ndarray, list[int]]:
        """The shares of texts that follow one another in the prompt, and where each starts."""
        totals, starts = [], []
        for shown in map(prompter.escape, map(prompter.passage, parts)):
            starts.append(start := text.index(shown, stop))
            stop = start + len(shown)
            totals.append(halves[:, (start < ends) & (ends <= stop)].sum(axis=1) + 1e-12)
        return (totals / np.sum(totals, axis=0)).mean(axis=1), starts

    shares, starts = share_out([passage.full_text for passage in passages])
    excerpts = {}
    for passage, start in zip(passages, starts, strict=True):
        with suppress(ValueError):  # A block is laid out otherwise in the prompt: no excerpt.
            excerpts[passage] = _excerpt(passage.text, partial(share_out, stop=start))
    order = (-shares).argsort(kind="stable")
    return Attention({passages[n]: float(shares[n]) for n in order}, excerpts)


def _excerpt(text: str, share_out: Callable[[list[str]], tuple[np.ndarray, object]]) -> str:
    """A passage's heading, and its blocks from the first to the last that is attended to."""
    heading = text[: text.find("\n") + 1] if text.startswith("# ") else ""
    blocks = blocks_of(body := text.removeprefix(heading))
    if len(text) <= _SHORT or len(blocks) < 2 or any(b.kind.startswith("h") for b in blocks):
        return text
    parts = [f"{block.lead}\n\n{block.text}".strip("\n") for block in blocks]
    shares, _ = share_out(parts)
    kept = np.flatnonzero(shares >= _LEAST_OF_A_BLOCK * shares.max())
    ends = list(accumulate(parts, lambda end, part: body.index(part, end) + len(part), initial=0))
    start, stop = ends[kept[0] + 1] - len(parts[kept[0]]), ends[kept[-1] + 1]
    cuts = [GAP] * bool(kept[0]), [GAP] * bool(stop < ends[-1])
    return heading + "\n\n".join([*cuts[0], body[start:stop], *cuts[1]])


def _attend(states: np.ndarray, asking: list[int], matrices: np.ndarray) -> np.ndarray:
    """A row for each asking token: how its attention is spread over the tokens up to it."""
    queries, keys = matrices.astype(np.float32)
    scores = (states[asking] @ queries.T) @ (keys @ states.T) / len(keys) ** 0.5
    scores[np.arange(len(states)) > np.array(asking)[:, None]] = -np.inf
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
