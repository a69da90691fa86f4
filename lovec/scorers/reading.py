"""Reading a model's hidden states. Every head is fitted and applied through these functions."""

from dataclasses import dataclass

import numpy as np

from lovec.backends.base import OpenSession, Session
from lovec.backends.view import Model
from lovec.errors import InputError
from lovec.scorers.base import Claim
from lovec.text.candidates import encode

_NO_STATES = "A probe needs its model in this process: a server gives no states."


@dataclass(frozen=True)
class Reading:
    """A model's states for one sentence: (token, layer, width), each with a root mean square of 1.

    Attributes:
        sentence: The states of the sentence's tokens.
        cue: The states of the cue, a few words after it that make the model weigh the sentence.
        offsets: Where each of the sentence's tokens starts and ends in its text.
    """

    sentence: np.ndarray
    cue: np.ndarray
    offsets: np.ndarray


async def read(claim: Claim, model: Model, cue: str = "") -> Reading:
    """Return the model's hidden states for a sentence in its chat, and for the cue after it.

    If the model wrote the sentence, only the cue is computed. The writer never sees the cue.
    """
    view, tokenizer = claim.view(model), model.prompter.tokenizer
    if tokenizer is None or not isinstance(view.session, OpenSession):
        raise InputError(_NO_STATES)
    shown = model.prompter.escape(claim.text)
    text = view.transcript(model.prompter.escape(claim.prefix) + shown).text
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    offsets = np.array(encoded["offset_mapping"]) - (len(text) - len(shown))
    count = max(1, int((offsets[:, 1] > 0).sum()))
    tokens = (*encoded["input_ids"], *encode(tokenizer, cue))
    states = normalised(await view.session.states(tokens, len(offsets) - count))
    places = _unescaped_offsets(shown, claim.text)
    return Reading(states[:count], states[count:], places[offsets[-count:].clip(0, len(shown))])


async def read_end(
    model: Model, text: str, count: int, session: Session | None = None
) -> np.ndarray:
    """Return the (token, layer, width) states of the last `count` tokens of a rendered prompt.

    Args:
        session: A session whose KV cache to use and fill. By default, a new one.
    """
    session, tokenizer = session or model.backend.session(), model.prompter.tokenizer
    if tokenizer is None or not isinstance(session, OpenSession):
        raise InputError(_NO_STATES)
    tokens = encode(tokenizer, text)
    return normalised(await session.states(tokens, max(0, len(tokens) - count)))


def normalised(states: np.ndarray) -> np.ndarray:
    """Scale each state to a root mean square of 1: sizes differ by orders between tokens."""
    states = states.astype(np.float32)
    return np.asarray(states / np.sqrt(np.square(states).mean(axis=-1, keepdims=True) + 1e-12))


def _unescaped_offsets(escaped: str, text: str) -> np.ndarray:
    """The offset in `text` of each offset in `escaped`. Escaping adds nothing but spaces."""
    places = [0]
    for character in escaped:
        places.append(places[-1] + (character != " " or text.startswith(" ", places[-1])))
    return np.array(places)
