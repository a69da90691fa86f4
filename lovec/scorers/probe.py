"""The probe scorer: small linear heads on a model's middle layers. `lovec fit` makes them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from lovec.backends.view import Model
from lovec.checkpoints.checkpoint import PROBE_FILE
from lovec.checkpoints.settings import check_version
from lovec.errors import ModelLoadError
from lovec.scorers.base import Claim, Score
from lovec.scorers.reading import Reading, read
from lovec.scorers.signals import (
    POOLS,
    SENTENCE_SIGNALS,
    WORD_SIGNALS,
    Wording,
    focused,
    linear,
    pooled,
    sentence_signals,
    sigmoid,
    token_states,
    word_signals,
)
from lovec.types.statement import Kind, Span

FORMAT_VERSION = 2
"""Version 1 is the same. Files of version 2 may also hold an array `finder`, which is not read."""

CASES = ("closed_book", "passages")
NOT_CLAIMS: tuple[Kind, ...] = ("refusal", "no_claim")

_CLAIM_BELOW = 0.5
"""Only a claim can be false, so a sentence below this is one, however it is worded."""

_DOUBTFUL_SENTENCE = 0.8
"""Below this, a sentence's worst word is marked even if no word is doubtful by itself."""

_DOUBTFUL_WORD = 0.7
_GATE_SLOPE = 10


class Heads(NamedTuple):
    """The weights for one case: with passages, or without.

    An error that was planted in a true sentence looks unlike one that a model made by itself. So
    the last three have two rows, for planted and for natural errors, and the gate mixes them.

    Attributes:
        doubt: From a token's states to how wrong it is.
        gate: From the `focused` states to how much it reads like a model's natural answer.
        truth: From the `focused` states to how true the sentence is.
        sentence: From `sentence_signals` to the log-odds that the sentence is true.
        word: From `word_signals` to the log-odds that the word is right.
    """

    doubt: np.ndarray
    gate: np.ndarray
    truth: np.ndarray
    sentence: np.ndarray
    word: np.ndarray


def blend(log_odds: Sequence[np.ndarray], gate: np.ndarray) -> np.ndarray:
    """Return confidences: the two rows' probabilities, mixed as the gate says."""
    (planted, natural), share = map(sigmoid, log_odds), sigmoid(_GATE_SLOPE * (gate - 0.5))
    return np.asarray(np.clip((1 - share) * planted + share * natural, 1e-6, 1 - 1e-6))


@dataclass(frozen=True)
class Probe:
    """What was fitted for one model.

    Attributes:
        layers: The layers that it reads.
        width: The size of a state.
        cue: The words that are read after each sentence.
        heads: For each of `CASES`.
        kinds: For each of `NOT_CLAIMS`, weights of the pooled states. Above 0 means that kind.
        folder: The folder that it was loaded from, which may hold other heads for the same model.
    """

    layers: tuple[int, ...]
    width: int
    cue: str
    heads: Mapping[str, Heads]
    kinds: Mapping[Kind, np.ndarray]
    folder: Path | None = None

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read the probe in a model's folder."""
        file = Path(folder) / PROBE_FILE
        try:
            with safe_open(file, "numpy") as stored:
                header = dict(json.loads((stored.metadata() or {})["lovec"]))
                arrays = {name: stored.get_tensor(name) for name in stored.offset_keys()}
            check_version(header, FORMAT_VERSION)
            layers, width = tuple(header["layers"]), header["width"]
            heads, kinds = _named_weights(arrays, len(layers), width)
            return cls(layers, width, header["cue"], heads, kinds, file.parent)
        except (OSError, KeyError, ValueError, TypeError, SafetensorError) as error:
            raise ModelLoadError(f"Can't read the probe in {file}: {error}") from error

    def save(self, folder: Path) -> None:
        """Write the probe into a model's folder."""
        named = {f"{c}.{n}": w for c in CASES for n, w in self.heads[c]._asdict().items()}
        arrays = {name: w.astype(np.float32) for name, w in [*named.items(), *self.kinds.items()]}
        header = {
            "format_version": FORMAT_VERSION,
            "layers": self.layers,
            "width": self.width,
            "cue": self.cue,
        }
        (folder / PROBE_FILE).write_bytes(save(arrays, {"lovec": json.dumps(header)}))

    def judge(self, claim: Claim, reading: Reading) -> Score:
        """Return the uncalibrated score of a sentence, from the model's reading of it."""
        if (width := reading.cue.shape[-1]) != self.width:
            raise ModelLoadError(
                f"The probe is for another model: it reads states of width {self.width}, and this "
                f"model's have {width}. `lovec fit` makes one for this model."
            )
        heads = self.heads[CASES[bool(claim.passages)]]
        pool, wording = pooled(reading), Wording.of(claim, reading)
        token_doubts = linear(heads.doubt, token_states(reading))
        states, doubts = focused(reading, token_doubts), wording.doubts(token_doubts)
        gate = linear(heads.gate, states)
        log_odds = [
            linear(sentence, sentence_signals(float(linear(truth, states)), doubts, wording))
            for truth, sentence in zip(heads.truth, heads.sentence, strict=True)
        ]
        confidence = float(blend(log_odds, gate))
        margin, likeliest = max((float(linear(w, pool)), kind) for kind, w in self.kinds.items())
        if margin > 0 and confidence >= _CLAIM_BELOW:
            return Score(confidence, kind=likeliest)
        signals = word_signals(confidence, doubts, wording)
        words = blend([linear(word, signals) for word in heads.word], gate)
        return Score(confidence, doubtful_spans(confidence, words, wording.places), kind="claim")


def _named_weights(
    arrays: Mapping[str, np.ndarray], layers: int, width: int
) -> tuple[dict[str, Heads], dict[Kind, np.ndarray]]:
    """Return a probe's `heads` and `kinds` from the arrays of its file, checking their shapes."""

    def weights(name: str, *shape: int) -> np.ndarray:
        found = arrays.get(name)
        if found is None or found.shape != shape or not np.isfinite(found).all():
            raise ValueError(f"its weights '{name}' are missing or damaged")
        return found

    heads = {
        case: Heads(
            weights(f"{case}.doubt", width + 1),
            weights(f"{case}.gate", (POOLS + 1) * layers * width + 1),
            weights(f"{case}.truth", 2, (POOLS + 1) * layers * width + 1),
            weights(f"{case}.sentence", 2, SENTENCE_SIGNALS + 1),
            weights(f"{case}.word", 2, WORD_SIGNALS + 1),
        )
        for case in CASES
    }
    return heads, {kind: weights(kind, POOLS * layers * width + 1) for kind in NOT_CLAIMS}


def doubtful_spans(confidence: float, words: np.ndarray, places: np.ndarray) -> list[Span]:
    """The runs of doubtful words, from each word's confidence and offsets."""
    marked = words < _DOUBTFUL_WORD
    marked[words.argmin()] |= confidence < _DOUBTFUL_SENTENCE
    runs = [list(run) for wanted, run in groupby(range(len(words)), marked.__getitem__) if wanted]
    return [
        Span(int(places[run[0], 0]), int(places[run[-1], 1]), float(words[run].min()))
        for run in runs
    ]


class ProbeScorer:
    """Scores any writer's sentences from a local model's hidden states.

    Attributes:
        model: The model that reads them.
        probe: The heads that were fitted for that model.
        folder: The probe's folder, if it was loaded from one.
    """

    def __init__(self, model: Model, probe: Probe) -> None:
        self.model, self.probe, self.folder = model, probe, probe.folder

    async def score(self, claim: Claim) -> Score:
        """Return the sentence's confidence, kind and doubtful spans."""
        return self.probe.judge(claim, await read(claim, self.model, self.probe.cue))
