"""Every way to give fixed sentences a confidence: the trained model, and the baselines."""

from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self, TypeAlias

from sklearn.pipeline import Pipeline

from lovec.cache import Cache, Place
from lovec.errors import InputError, ScoreError
from lovec.evaluation.luq import LUQ
from lovec.evaluation.states import BaseStates
from lovec.judges.base import Case
from lovec.judges.llm import LLMJudge, Mode
from lovec.model import ConfidenceLM
from lovec.plain import load_base, plain_transcript
from lovec.probing.distributions import weigh_given
from lovec.text.tags import mean_score
from lovec.types.rated import RatedAnswer

OURS = "lovec"
BASELINES = ("constant", "vanilla", "verbalized", "p-true", "token-probability", "luq", "probe")
VARIANTS = ("lovec-uncalibrated", "lovec-scores-hidden", "lovec+luq")
METHODS = (OURS, *BASELINES, *VARIANTS)

_ANSWERS_AT_ONCE = 16

Rows: TypeAlias = Sequence[RatedAnswer]


class Predictions(NamedTuple):
    """A method's view of one answer's sentences.

    Attributes:
        confidences: None where the method gave none.
        distributions: The probabilities of the 11 scores, if the method has them.
    """

    confidences: Sequence[float | None]
    distributions: Sequence[Sequence[float]] | None = None

    @classmethod
    def of(
        cls,
        distributions: Sequence[Sequence[float]],
        confidence: Callable[[Sequence[float]], float] = mean_score,
    ) -> Self:
        """The predictions that distributions stand for."""
        return cls([confidence(distribution) for distribution in distributions], distributions)


class Methods:
    """Runs methods by name. What a model computes is cached, answer by answer.

    Args:
        train: Gives the rated answers that the constant and the probe are fitted on.
        base_model: The model that `lm` was trained from, if its settings don't name it.
    """

    def __init__(
        self,
        lm: ConfidenceLM,
        train: Callable[[], Rows],
        *,
        base_model: str | None = None,
        luq_samples: int = 5,
        cache: Place = True,
    ) -> None:
        self.lm = lm
        self._train = train
        self._base_model = base_model
        self._luq_samples = luq_samples
        self._place = cache
        self._cache = Cache(cache)

    @cached_property
    def base(self) -> ConfidenceLM:
        """The untrained model, which the baselines use."""
        return load_base(self.lm, self._base_model)

    def predict(self, method: str, rows: Rows) -> list[Predictions]:
        """Run one of `METHODS`."""
        match method:
            case "lovec":
                return self.tag(self.lm, rows)
            case "lovec-uncalibrated":
                tagged = self.tag(self.lm, rows)
                return [Predictions.of(p.distributions) if p.distributions else p for p in tagged]
            case "lovec-scores-hidden":
                return self.tag(self.lm, rows, hide_scores=True)
            case "vanilla":
                return self.tag(self.base, rows)
            case "lovec+luq":
                both = zip(self.tag(self.lm, rows), self._luq(rows), strict=True)
                return [_average(ours, luq) for ours, luq in both]
        return [Predictions(confidences) for confidences in self._baseline(method, rows)]

    def tag(self, lm: ConfidenceLM, rows: Rows, *, hide_scores: bool = False) -> list[Predictions]:
        """Iterative tagging by any model. An answer with an unreadable score gets none."""

        def compute(some: list[RatedAnswer]) -> list[list[list[float]] | None]:
            try:
                answers = weigh_given(lm, some, hide_scores=hide_scores)
            except ScoreError:
                return [compute([row])[0] for row in some] if len(some) > 1 else [None]
            return [[weighed.distribution for weighed in answer] for answer in answers]

        found = self._cache.map(
            compute,
            rows,
            key=lambda row: [row.question, row.context, row.texts],
            scope=["scores", lm.fingerprint, hide_scores],
            chunk=_ANSWERS_AT_ONCE,
            label=f"Tagging with {lm.name}",
        )
        return [
            Predictions.of(distributions, lm.settings.confidence)
            if distributions
            else Predictions([None] * len(row.sentences))
            for row, distributions in zip(rows, found, strict=True)
        ]

    def _baseline(self, method: str, rows: Rows) -> Sequence[Sequence[float | None]]:
        match method:
            case "constant":
                mean = fmean(r for row in self._train() for r in row.ratings if r is not None) / 10
                return [[mean] * len(row.sentences) for row in rows]
            case "verbalized":
                return self._ask("graded", rows)
            case "p-true":
                return self._ask("yes_no", rows)
            case "token-probability":
                return self._states.token_probabilities(rows)
            case "probe":
                return self._states.guesses(self._probe, rows)
            case "luq":
                return self._luq(rows)
        raise InputError(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")

    def _ask(self, mode: Mode, rows: Rows) -> list[list[float | None]]:
        """The base model as its own judge. It sees no evidence but a passage that it had."""
        ratings: dict[int, list[float | None]] = {}
        for sees in (False, True):
            cases = {
                i: Case(row.texts, row.passages, row.question)
                for i, row in enumerate(rows)
                if bool(row.context) == sees
            }
            judge = LLMJudge(self.base, mode, use_evidence=sees, cache=self._place)
            ratings.update(zip(cases, judge.rate_batch(list(cases.values())), strict=True))
        return [[None if r is None else r / 10 for r in ratings[i]] for i in range(len(rows))]

    def _luq(self, rows: Rows) -> list[list[float]]:
        samples = self._cache.map(
            lambda some: LUQ.sample(self.base, some, self._luq_samples),
            [plain_transcript(self.base, row.question, row.passages) for row in rows],
            key=lambda transcript: transcript.messages,
            scope=["samples", self.base.fingerprint, self._luq_samples],
            chunk=_ANSWERS_AT_ONCE,
            label="Sampling",
        )
        return LUQ(cache=self._place).score([row.texts for row in rows], samples)

    @cached_property
    def _probe(self) -> Pipeline:
        return self._states.fit(self._train())

    @cached_property
    def _states(self) -> BaseStates:
        return BaseStates(
            self._base_model or self.lm.settings.base_model or self.lm.name, self._cache
        )


def _average(ours: Predictions, luq: Sequence[float]) -> Predictions:
    both = zip(ours.confidences, luq, strict=True)
    return Predictions([None if first is None else (first + second) / 2 for first, second in both])
