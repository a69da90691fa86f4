"""The methods of an evaluation, each a scorer: the model's own, and the baselines."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self, TypeAlias

from lovec.backends.base import OpenSession
from lovec.backends.view import Model
from lovec.cache import Cache, CacheFolder
from lovec.calibration.calibrator import Calibrator
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.checkpoints.settings import TAGGING_INSTRUCTION
from lovec.errors import InputError, ScoreError
from lovec.evaluation.probe_baseline import probe_confidences
from lovec.evaluation.scoring import score_rows
from lovec.fitting.states import open_reader
from lovec.metrics import Estimate, score_metrics
from lovec.model import ConfidenceLM
from lovec.plain import load_base, load_plain
from lovec.scorers.base import Scorer
from lovec.scorers.baselines import make_baseline
from lovec.scorers.tags import TagScorer
from lovec.types.rated import Rated, RatedAnswer, to_rated

logger = logging.getLogger(__name__)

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
    def of(cls, scores: Sequence[Sequence[Any]], calibrator: Calibrator | None) -> Self:
        """From each sentence's raw confidence and distribution."""
        confidences = [calibrator(c) if calibrator and c is not None else c for c, _ in scores]
        return cls(confidences, [d for _, d in scores if d] or None)


def measure(lm: ConfidenceLM, rated: Rated) -> dict[str, Estimate]:
    """Measure how well a model's scorer matches ratings.

    Args:
        lm: A model with any scorer.
        rated: A ratings file, or its rows.

    Returns:
        `spearman`, `auroc`, `brier` and `ece`, each with its 95% interval.
    """
    rows = to_rated(rated)
    found = Methods(lm, list, cache=False).predict(OURS, rows)
    return score_metrics([row.pair(p.confidences) for row, p in zip(rows, found, strict=True)])


class Methods:
    """Runs methods by name. What a model computes is cached, answer by answer.

    Args:
        train: Gives the rated answers that the constant and the probe are fitted on.
        base_model: The model that `lm` was trained from, if its settings don't name it.
        options: `dtype` and `device` for the models that the baselines load.
    """

    def __init__(
        self,
        lm: ConfidenceLM,
        train: Callable[[], Rows],
        *,
        base_model: str | None = None,
        luq_samples: int = 5,
        cache: CacheFolder = True,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.lm = lm
        self._train = train
        self._base_model = base_model
        self._base_name = base_model or lm.settings.base_model or lm.name
        self._luq_samples = luq_samples
        self._cache = Cache(cache)
        self._options = dict(options or {})

    @cached_property
    def base(self) -> ConfidenceLM:
        """The untrained model, which the baselines use."""
        return load_base(self.lm, self._base_model, **self._options)

    def predict(self, method: str, rows: Rows) -> list[Predictions]:
        """Run one of `METHODS`."""
        match method:
            case "lovec":
                return self.tag(self.lm, rows)
            case "lovec-uncalibrated":
                return self._score(rows, self.lm.scorer, [self.lm.fingerprint])
            case "lovec-scores-hidden":
                return self.tag(self.lm, rows, hide_scores=True)
            case "lovec+luq":
                return list(map(_average, self.predict(OURS, rows), self.predict("luq", rows)))
            case "constant":
                mean = fmean(r for row in self._train() for r in row.ratings if r is not None)
                return [Predictions([mean / 10] * len(row.sentences)) for row in rows]
            case "probe":
                base = Checkpoint.find(self._base_name)
                with open_reader(
                    base, self._cache, backend="transformers", **self._options
                ) as model:
                    return list(map(Predictions, probe_confidences(model, self._train(), rows)))
            case "vanilla":
                asking = self.base.prompter.changed(scorer=None, instruction=TAGGING_INSTRUCTION)
                scorer: Scorer = TagScorer(Model(self.base.backend, asking, tagged=True))
                return self._score(rows, scorer, [self.base.fingerprint, method])
            case _ if method in BASELINES:
                lm = self._open_base if method == "token-probability" else self.base
                scope = [lm.fingerprint, method, method == "luq" and self._luq_samples]
                return self._score(rows, make_baseline(method, lm.model, self._luq_samples), scope)
        raise InputError(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")

    def tag(self, lm: ConfidenceLM, rows: Rows, *, hide_scores: bool = False) -> list[Predictions]:
        """Run any model's scorer and calibrator."""
        scorer, scope = lm.scorer, [lm.fingerprint]
        if hide_scores:
            if not isinstance(scorer, TagScorer):
                raise InputError("lovec-scores-hidden is for a model that is scored by its tags.")
            scorer, scope = TagScorer(lm.model._replace(tagged=False)), [*scope, "hidden"]
        return self._score(rows, scorer, scope, lm.settings.calibrator)

    def _score(
        self, rows: Rows, scorer: Scorer, scope: object, calibrator: Calibrator | None = None
    ) -> list[Predictions]:
        """An answer with an unreadable score gets none. `scope` tells the scorer from others."""

        def compute(some: list[RatedAnswer]) -> list[Any]:
            try:
                return score_rows(self.lm, some, scorer)
            except ScoreError as error:
                if error.__cause__:  # The scorer itself broke.
                    raise
                if len(some) > 1:
                    return [compute([row])[0] for row in some]
                logger.warning("An answer is left out. %s", error)
                return [None]

        found = self._cache.map(
            compute,
            rows,
            key=lambda row: [row.question, row.context, row.texts],
            scope=["scores", scope],
            chunk=_ANSWERS_AT_ONCE,
            label="Scoring" if len(rows) > _ANSWERS_AT_ONCE else None,
        )
        return [
            Predictions.of(scores or [(None, None)] * len(row.sentences), calibrator)
            for row, scores in zip(rows, found, strict=True)
        ]

    @cached_property
    def _open_base(self) -> ConfidenceLM:
        is_open = isinstance(self.base.backend.session(), OpenSession)
        return self.base if is_open else load_plain(self._base_name, **self._options)


def _average(ours: Predictions, luq: Predictions) -> Predictions:
    both = zip(ours.confidences, luq.confidences, strict=True)
    return Predictions([None if a is None or b is None else (a + b) / 2 for a, b in both])
