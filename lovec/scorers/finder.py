"""Which facts answer a question, as a model's middle layers tell.

A small model that is asked this often picks a neighbouring rule, or says that nothing answers.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from lovec.backends.base import OpenSession
from lovec.backends.plain import plain_transcript
from lovec.backends.view import Model
from lovec.scorers.reading import normalised
from lovec.scorers.signals import linear, sigmoid
from lovec.text.candidates import encode
from lovec.text.ranges import fits_range

FACT_POOLS = 3

_MOST_FOR_A_RANGE = 0.3
"""Of its fitted weight. Among a whole search's facts, some range holds a figure just by chance."""

_OPENING = 'The documents say: "'
_CUE = '" So the answer is'


class Finder(NamedTuple):
    """A model, and two rows of weights for its `read_facts`, which give log-odds."""

    model: Model
    weights: np.ndarray

    async def weigh(self, question: str, facts: Sequence[str]) -> list[list[float]]:
        """For each fact, the chances that it answers the question, and that it answers yes."""
        rows = await read_facts(self.model, question, facts)
        for row in rows:
            row[-1] = min(row[-1], _MOST_FOR_A_RANGE)
        return [[float(sigmoid(linear(head, row))) for head in self.weights] for row in rows]


async def read_facts(model: Model, question: str, facts: Sequence[str]) -> list[np.ndarray]:
    """For each, the states of its last token, the cue's last and the cue's mean; then `fits_range`.

    Each fact is read alone, as a reply to the question. What it shares with the one before, such
    as the question and a heading, is not read again.
    """
    tokenizer, session = model.prompter.tokenizer, cast(OpenSession, model.backend.session())
    assert tokenizer is not None
    cue, rows = encode(tokenizer, _CUE), []
    for fact in facts:
        reply = _OPENING + model.prompter.escape(fact)
        tokens = encode(tokenizer, plain_transcript(model, question, answer=reply).text)
        states = normalised(await session.states(tokens + cue, len(tokens) - 1))
        pools = np.stack([states[0], states[-1], states[1:].mean(axis=0)])
        rows.append(np.append(pools, np.float32(fits_range(question, fact))))
    return rows
