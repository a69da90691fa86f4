"""Ranking passages by how much a local model attends to them as it reads the question.

A small model finds the right passage far more often than it answers from it, when others stand
beside it. One attention head shows what it found. That head uses no positions, so it can be worked
out from the hidden states that any local engine gives.
"""

import numpy as np

from lovec.generation.draft import Draft
from lovec.retrieval.heads import own_weights
from lovec.retrieval.passages import add_passages
from lovec.retrieval.queries import recent_chat, recent_messages
from lovec.scorers.base import model_of
from lovec.scorers.reading import read_end
from lovec.types.passage import Passage

ATTENTION = "attention"
"""The name, among a probe's retrieval heads, of that head's matrices for queries and keys."""

_CUE = "Quote the sentence of the context that answers this."


async def attention_shares(
    draft: Draft, found: tuple[Passage, ...], budget: int
) -> dict[Passage, float]:
    """Return the passages with their shares of the writer's attention, largest first.

    There are none unless the writer is the scorer's model, and the scorer has the matrices.

    Args:
        budget: The most tokens of passages to read. Later ones are cut or left out.
    """
    model, reader, messages = draft.model, model_of(draft.scorer), draft.claim.messages
    is_own = reader is not None and reader.backend is model.backend
    if not is_own or (matrices := own_weights(draft.scorer).get(ATTENTION)) is None:
        return {}
    reading = Draft(model, draft.scorer, recent_messages(messages))
    reading.instruct(_CUE)
    if len(passages := add_passages(reading, (), found, budget, reserve=1)) < 2:
        return dict.fromkeys(passages, 1.0)
    draft.answer.usage += reading.answer.usage
    prompter, text = model.prompter, reading.views[0].transcript('"').text
    assert prompter.tokenizer is not None
    encoded = prompter.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ends = [end for _, end in encoded["offset_mapping"]]
    spans, stop = [], 0
    for passage in passages:
        start = text.index(shown := prompter.escape(prompter.passage(passage.full_text)), stop)
        spans.append((start, stop := start + len(shown)))
    stop = text.rindex(f"\n\n{_CUE}")
    spans.append((stop - len(recent_chat(messages[-1:])), stop))
    *parts, (first, last) = np.searchsorted(ends, spans, side="right")

    states = await read_end(model, text, len(ends))
    asking = [*range(first, max(last, first + 1)), len(ends) - 1]
    weights = _attend(states[:, states.shape[1] // 2], asking, matrices)
    # The question's tokens count for half, and so does the one that a quotation would follow.
    halves = np.array([weights[:-1].mean(axis=0), weights[-1]])
    totals = np.array([halves[:, start:stop].sum(axis=1) for start, stop in parts]) + 1e-12
    shares = (totals / totals.sum(axis=0)).mean(axis=1)
    return {passages[n]: float(shares[n]) for n in (-shares).argsort(kind="stable")}


def _attend(states: np.ndarray, asking: list[int], matrices: np.ndarray) -> np.ndarray:
    """A row for each asking token: how its attention is spread over the tokens up to it."""
    queries, keys = matrices.astype(np.float32)
    scores = (states[asking] @ queries.T) @ (keys @ states.T) / len(keys) ** 0.5
    scores[np.arange(len(states)) > np.array(asking)[:, None]] = -np.inf
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
