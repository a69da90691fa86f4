"""The check of a sentence against texts, behind `evidence`, `consistency` and the local judge."""

import hashlib
import math
import os
import threading
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, get_args

from pydantic import BaseModel

from lovec.checkpoints.checkpoint import loading, on_best_device
from lovec.scorers.base import Claim
from lovec.scorers.pairs import Features, Pair, overlap, pair_of
from lovec.types.statement import Kind

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import Tensor

    from lovec.scorers.encoder import Encoder

NLI_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
NLI_REVISION = "6f5cf0a2b59cabb106aca4c287eed12e357e90eb"
BUNDLED = Path(__file__).parent / "weights"
"""The folder that `recipes/fit_checker.py` fills."""

KINDS: tuple[Kind, ...] = get_args(Kind)

_KIND_LAYERS, _SUPPORT_LAYERS = 7, (9, 11)
_OPENING_TOKENS = 6
_MAYBE_ENTAILED = 0.25
_START, _END = 1, 2
_MOST_TOKENS, _MOST_OF_CLAIM, _MOST_OF_BACKGROUND = 512, 300, 40

_locks: dict[int, threading.Lock] = {}  # By process: a fork may copy one that is held.


class Weights(BaseModel):
    """A linear map from a sentence's named features to a rating, or to log-odds."""

    format_version: Literal[1] = 1
    nli_model: str = NLI_MODEL
    intercept: float
    slopes: dict[str, float]

    @classmethod
    def bundled(cls, name: str) -> Self:
        """The shipped weights of `evidence`, `consistency` or `judge`."""
        return cls.model_validate_json((BUNDLED / f"{name}.json").read_bytes())

    def __call__(self, features: Features) -> float:
        return self.intercept + sum(slope * features[name] for name, slope in self.slopes.items())

    def probability(self, features: Features) -> float:
        """The map's value, read as log-odds."""
        return (1 + math.tanh(self(features) / 2)) / 2


class Loaded(NamedTuple):
    """The NLI model, and the linear heads on its states. Each head has its bias last."""

    tokenizer: "Tokenizer"
    encoder: "Encoder"
    heads: "dict[str, Tensor]"

    def read_alone(self, sentence: str) -> "Tensor":
        """The states of a sentence without a premise, for the head `kind`.

        They are the mean, the largest, and the mean of its opening: the rest of a refusal often
        repeats the question, and reads like a claim.
        """
        import torch

        tokens = [_START, *self._encode(sentence)[:_MOST_OF_CLAIM], _END]
        states = self.encoder.states(tokens, _KIND_LAYERS)[-1]
        return torch.cat([states.mean(0), states.amax(0), states[1 : 1 + _OPENING_TOKENS].mean(0)])

    def read(self, pair: Pair) -> "tuple[Tensor, Tensor]":
        """The NLI model's three log-probabilities, and the claim's states for the other heads.

        Background lends the premise words that the passages lack. So it is read only if the claim
        may be entailed without it. A second reading that rejects the claim then stands alone, and
        any other is averaged with the first.
        """
        verdict, states = self.read_once(pair.premise, "", pair.hypothesis)
        if not pair.background or verdict[0].exp() <= _MAYBE_ENTAILED:
            return verdict, states
        second = self.read_once(pair.premise, pair.background, pair.hypothesis)
        if second[0][0].exp() <= _MAYBE_ENTAILED:
            return second
        return (verdict + second[0]) / 2, (states + second[1]) / 2

    def read_once(self, premise: str, background: str, hypothesis: str) -> "tuple[Tensor, Tensor]":
        """As `read`, from one pass through the model."""
        import torch

        claim = [*self._encode(hypothesis)[:_MOST_OF_CLAIM], _END]
        given = self._encode(background)[:_MOST_OF_BACKGROUND]
        rest = [*given, _END, *given, *claim]
        first = self._encode(premise)[: _MOST_TOKENS - 1 - len(rest)]
        states = self.encoder.states([_START, *first, *rest])
        means = [states[layer][-len(claim) :].mean(0) for layer in _SUPPORT_LAYERS]
        return self.encoder.verdict(states[-1]), torch.cat(means)

    def apply(self, head: str, states: "Tensor") -> "Tensor":
        """A head's output."""
        return self.heads[head][..., :-1] @ states + self.heads[head][..., -1]

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text[: 20 * _MOST_TOKENS], add_special_tokens=False).ids)


class Checker:
    """Describes how a sentence stands to its passages. It is for English.

    All checkers on a device share one model, which loads at its first use. Threads take turns.

    Args:
        device: Where the model runs. By default, the accelerator if it has room.
        hub: The arguments for downloading it, such as `cache_dir`.
    """

    def __init__(self, device: str | None = None, **hub: Any) -> None:
        self._load = partial(load, device, **hub)

    @property
    def fingerprint(self) -> str:
        """A string that changes with the bundled weights."""
        return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(BUNDLED.iterdir())))).hexdigest()

    def features(self, claim: Claim) -> Features:
        """The NLI model's verdict on a sentence, its heads' values, and counts of shared words."""
        pair = pair_of(claim)
        with _locks.setdefault(os.getpid(), threading.Lock()):
            model = self._load()
            verdict, states = model.read(pair)
        support, rating = model.apply("support", states), model.apply("rating", states).sigmoid()
        return describe(claim, pair, verdict.tolist(), float(support), float(rating))

    def kind(self, sentence: str) -> Kind:
        """Whether a sentence is a claim, a refusal, or neither. In doubt, it is a claim."""
        with _locks.setdefault(os.getpid(), threading.Lock()):
            model = self._load()
            return KINDS[int(model.apply("kind", model.read_alone(sentence)).argmax())]


def describe(
    claim: Claim, pair: Pair, verdict: list[float], support: float, rating: float
) -> Features:
    """A sentence's features, given the NLI model's verdict and two heads' values.

    The heads weigh the hypothesis, so they say nothing about a sentence that denies it.
    """
    yes, neutral, no = verdict[::-1] if pair.is_denied else verdict
    return overlap(claim, pair.premise) | {
        "support": 0.0 if pair.is_denied else support,
        "rating": math.exp(yes) if pair.is_denied else rating,
        "entailment": yes,
        "neutral": neutral,
        "contradiction": no,
        "chance of entailment": math.exp(yes),
        "chance of contradiction": math.exp(no),
        "log-odds of entailment": yes - math.log(math.exp(neutral) + math.exp(no)),
    }


def download(file: str, **hub: Any) -> str:
    """The path of one of the NLI model's files, which is fetched if need be."""
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(NLI_MODEL, file, revision=NLI_REVISION, **hub))


@cache
def load(device: str | None, **hub: Any) -> Loaded:
    """The NLI model on a device, with its heads. On an x86 CPU it runs in 8 bits."""
    return on_best_device(partial(_load, hub=hub), device)


def _load(device: str | None, hub: dict[str, Any]) -> Loaded:
    import torch
    from safetensors.torch import load_file
    from tokenizers import Tokenizer

    from lovec.scorers.encoder import Encoder

    with loading(f"the NLI model {NLI_MODEL}"):
        best = torch.accelerator.current_accelerator(check_available=True)
        place = torch.device(device or best or "cpu")
        tokenizer = Tokenizer.from_file(download("tokenizer.json", **hub))
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A passage's "[SEP]" stays text.
        fitted = load_file(BUNDLED / "heads.safetensors", str(place))
        is_x86 = place.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        tensors = load_file(download("model.safetensors", **hub), str(place))
        return Loaded(tokenizer, Encoder(tensors, fitted if is_x86 else {}), fitted)
