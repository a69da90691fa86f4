"""A model's states as it reads a sentence. Fitting a probe and scoring with it share this."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from lovec.backends.base import OpenSession
from lovec.backends.view import Model
from lovec.errors import InputError
from lovec.scorers.base import Claim
from lovec.text.candidates import encode


@dataclass(frozen=True)
class Reading:
    """States are (token, layer, width), each scaled to a root mean square of 1.

    Attributes:
        sentence: The states of the sentence's tokens.
        cue: Those of the words after it, which make the model weigh what it has just read.
        offsets: Where each of the sentence's tokens starts and ends in its text.
    """

    sentence: np.ndarray
    cue: np.ndarray
    offsets: np.ndarray


async def read(claim: Claim, model: Model, cue: str) -> Reading:
    """Only the cue is computed if the model wrote the sentence, and the writer never sees it."""
    view, tokenizer = claim.view(model), model.prompter.tokenizer
    if tokenizer is None or not hasattr(view.session, "states"):
        raise InputError("A probe needs its model in this process: a server gives no states.")
    shown = model.prompter.escape(claim.text)
    text = view.transcript(model.prompter.escape(claim.prefix) + shown).text
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    offsets = np.array(encoded["offset_mapping"]) - (len(text) - len(shown))
    count = max(1, int((offsets[:, 1] > 0).sum()))
    tokens = (*encoded["input_ids"], *encode(tokenizer, cue))
    states = normalised(await cast(OpenSession, view.session).states(tokens, len(offsets) - count))
    places = _places(shown, claim.text)
    return Reading(states[:count], states[count:], places[offsets[-count:].clip(0, len(shown))])


def normalised(states: np.ndarray) -> np.ndarray:
    """States without their size, which differs by orders between layers and tokens."""
    states = states.astype(np.float32)
    scaled: np.ndarray = states / np.sqrt(np.square(states).mean(axis=-1, keepdims=True) + 1e-12)
    return scaled


def _places(escaped: str, text: str) -> np.ndarray:
    """The offset in `text` of each offset in `escaped`. Escaping adds nothing but spaces."""
    places = [0]
    for character in escaped:
        places.append(places[-1] + (character != " " or text.startswith(" ", places[-1])))
    return np.array(places)
