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


def head_matrices(draft: Draft) -> np.ndarray | None:
    """Return that head's matrices, if the scorer has them and its model is the writer."""
    reader = model_of(draft.scorer)
    is_own = reader is not None and reader.backend is draft.model.backend
    return own_weights(draft.scorer).get(ATTENTION) if is_own else None


async def attention_shares(
    draft: Draft, found: tuple[Passage, ...], budget: int, guess: str = ""
) -> dict[Passage, float]:
    """Return the passages with their shares of the writer's attention, largest first.

    There are none without `head_matrices`.

    Args:
        budget: The most tokens of passages to read. Later ones are cut or left out.
        guess: A made-up answer. The model reads it as its own quotation, and looks for its source.
            It is left out if it would take over a third of the room for passages.
    """
    if (matrices := head_matrices(draft)) is None:
        return {}
    model, messages = draft.model, recent_messages(draft.claim.messages)
    prompter, reading = model.prompter, Draft(model, draft.scorer, messages)
    reading.instruct(_CUE)
    quotation = '"' + (prompter.escape(guess) if reading.room(3 * guess) > 0 else "")
    passages = add_passages(reading, (), found, budget, prompter.count_tokens(quotation))
    if len(passages) < 2:
        return dict.fromkeys(passages, 1.0)
    draft.answer.usage += reading.answer.usage
    text = reading.views[0].transcript(quotation).text
    assert prompter.tokenizer is not None
    encoded = prompter.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ends = [end for _, end in encoded["offset_mapping"]]
    spans, stop = [], 0
    for passage in passages:
        start = text.index(shown := prompter.escape(prompter.passage(passage.full_text)), stop)
        spans.append((start, stop := start + len(shown)))
    stop = text.rindex(f"\n\n{_CUE}", 0, -len(quotation))
    spans.append((stop - len(recent_chat(draft.claim.messages[-1:])), stop))
    spans.append((len(text) - len(quotation), len(text)))
    *parts, (first, last), (mark, end) = np.searchsorted(ends, spans, side="right")

    layers = await read_end(model, text, len(ends))
    states = layers[:, layers.shape[1] // 2]
    votes = []
    # The question, the opening quotation mark and the guess have a vote each.
    for asking in filter(None, [range(first, max(last, first + 1)), [mark], range(mark + 1, end)]):
        weights = _attend(states, list(asking), matrices).mean(axis=0)
        # A long passage draws attention by its length alone.
        drawn = np.array([weights[a:b].sum() / max(b - a, 1) ** 0.5 for a, b in parts]) + 1e-12
        votes.append(drawn / drawn.sum())
    shares = np.mean(votes, axis=0)
    return {passages[n]: float(shares[n]) for n in (-shares).argsort(kind="stable")}


def _attend(states: np.ndarray, asking: list[int], matrices: np.ndarray) -> np.ndarray:
    """A row for each asking token: how its attention is spread over the tokens up to it."""
    queries, keys = matrices.astype(np.float32)
    scores = (states[asking] @ queries.T) @ (keys @ states.T) / len(keys) ** 0.5
    scores[np.arange(len(states)) > np.array(asking)[:, None]] = -np.inf
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
