"""The methods of an evaluation, each a scorer: the model's own, and the baselines."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import TypeAlias

from lovec import runtime
from lovec.backends.base import OpenSession
from lovec.backends.view import Model
from lovec.cache import Cache
from lovec.calibration.calibrator import Calibrator
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.checkpoints.settings import TAGGING_INSTRUCTION
from lovec.errors import InputError, ScoreError
from lovec.evaluation.plan import Method, Plan
from lovec.evaluation.probe_baseline import probe_confidences
from lovec.evaluation.scoring import Prediction, Recorder, calibrated
from lovec.fitting.states import open_reader
from lovec.metrics import Estimate, score_metrics
from lovec.model import ConfidenceLM
from lovec.plain import load_base, load_plain
from lovec.scorers.base import Scorer
from lovec.scorers.baselines import make_baseline
from lovec.scorers.tags import TagScorer
from lovec.types.rated import Rated, RatedAnswer, to_rated

logger = logging.getLogger(__name__)

Rows: TypeAlias = Sequence[RatedAnswer]


def measure(lm: ConfidenceLM, rated: Rated) -> dict[str, Estimate]:
    """Measure how well a model's scorer matches ratings.

    Args:
        lm: A model with any scorer.
        rated: A ratings file, or its rows.

    Returns:
        `spearman`, `auroc`, `brier` and `ece`, each with its 95% interval.
    """
    rows = to_rated(rated)
    both = zip(rows, Methods(lm, cache=Cache(False)).predict("lovec", rows), strict=True)
    return score_metrics([row.pair(p.confidence for p in answer) for row, answer in both])


@dataclass
class Methods:
    """Runs methods by name. What a model computes is cached, answer by answer.

    Attributes:
        train: Returns the rated answers that the constant and the probe are fitted on.
    """

    lm: ConfidenceLM
    plan: Plan = field(default_factory=Plan)
    cache: Cache = field(default_factory=Cache)
    train: Callable[[], Rows] = list

    @cached_property
    def base(self) -> ConfidenceLM:
        """The untrained model, which the baselines use."""
        return load_base(self.lm, self.plan.base_model, **self.plan.loading)

    def predict(self, method: Method, rows: Rows) -> list[list[Prediction]]:
        """Return a method's prediction for each sentence of each row."""
        lm, plan = self.lm, self.plan
        base_name = plan.base_model or lm.settings.base_model or lm.name
        match method:
            case "lovec":
                return self._score(rows, lm.scorer, [lm.fingerprint], lm.settings.calibrator)
            case "lovec-uncalibrated":
                return self._score(rows, lm.scorer, [lm.fingerprint])
            case "lovec-scores-hidden":
                if not isinstance(lm.scorer, TagScorer):
                    raise InputError(f"{method} is for a model that is scored by its tags.")
                hidden = TagScorer(lm.model._replace(tagged=False))
                return self._score(rows, hidden, [lm.fingerprint, method], lm.settings.calibrator)
            case "lovec+luq":
                both = zip(self.predict("lovec", rows), self.predict("luq", rows), strict=True)
                return [list(map(_average, ours, luq)) for ours, luq in both]
            case "constant":
                mean = fmean(r for row in self.train() for r in row.ratings if r is not None)
                return [[Prediction(mean / 10)] * len(row.sentences) for row in rows]
            case "probe":
                checkpoint, options = Checkpoint.find(base_name), plan.loading
                with open_reader(
                    checkpoint, self.cache, backend="transformers", **options
                ) as model:
                    answers = probe_confidences(model, self.train(), rows)
                return [list(map(Prediction, answer)) for answer in answers]
            case "vanilla":
                asking = self.base.prompter.changed(scorer=None, instruction=TAGGING_INSTRUCTION)
                scorer = TagScorer(Model(self.base.backend, asking, tagged=True))
                return self._score(rows, scorer, [self.base.fingerprint, method])
        base = self.base
        if method == "token-probability" and not isinstance(base.backend.session(), OpenSession):
            base = load_plain(base_name, **plan.loading)  # A server gives no such probabilities.
        scope = [base.fingerprint, method, method == "luq" and plan.luq_samples]
        return self._score(rows, make_baseline(method, base.model, plan.luq_samples), scope)

    def _score(
        self, rows: Rows, scorer: Scorer, scope: object, calibrator: Calibrator | None = None
    ) -> list[list[Prediction]]:
        """An answer with an unreadable score gets none. `scope` tells the scorer from others."""

        async def score(row: RatedAnswer) -> list[Prediction] | None:
            recorder = Recorder(self.lm, scorer)
            try:
                await recorder.lm.atag(row.question, row.texts, context=row.passages)
            except ScoreError as error:
                if error.__cause__:  # The scorer itself broke.
                    raise
                logger.warning("An answer is left out. %s", error)
                return None
            return recorder.predictions

        found = self.cache.map(
            lambda some: runtime.run_all(map(score, some)),
            rows,
            key=lambda row: [row.question, row.context, row.texts],
            scope=["scores", scope],
            chunk=16,
            label="Scoring" if len(rows) > 16 else None,
        )
        return [
            calibrated(raw or [Prediction(None)] * len(row.sentences), calibrator)
            for row, raw in zip(rows, found, strict=True)
        ]


def _average(ours: Prediction, luq: Prediction) -> Prediction:
    a, b = ours.confidence, luq.confidence
    return Prediction(None if a is None or b is None else (a + b) / 2)
