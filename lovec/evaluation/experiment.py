"""One evaluation: which questions, which methods, and their predictions for each group."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from lovec.cache import Cache, CacheFolder
from lovec.calibration.calibrator import Calibrator
from lovec.data.questions import Question
from lovec.errors import InputError
from lovec.evaluation.analyses import Scored
from lovec.evaluation.answers import MODES, Answers, AnswerSource
from lovec.evaluation.methods import METHODS, OURS, Methods, Predictions
from lovec.evaluation.peers import Peers
from lovec.evaluation.selection import GROUPS, group_of, pick
from lovec.judges import Judge
from lovec.model import ConfidenceLM
from lovec.plain import load_plain
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What to measure. docs/evaluation.md explains the fields."""

    mode: str = "iterative"
    split: str = "test"
    methods: Sequence[str] = (OURS,)
    compare: Sequence[str] = ()
    groups: Sequence[str] = GROUPS
    limit: int | None = None
    dev_limit: int | None = None
    luq_samples: int = 5
    base_model: str | None = None
    decoding: Decoding = field(default_factory=lambda: Decoding(max_new_tokens=120))
    dtype: str | None = None
    peers: Sequence[str] | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        for given, known in (([self.mode], MODES), (self.methods, METHODS), (self.groups, GROUPS)):
            if unknown := [name for name in given if name not in known]:
                raise InputError(f"{unknown[0]!r} is none of {', '.join(known)}.")
        for name, least in (("limit", 1), ("dev_limit", 0), ("luq_samples", 1)):
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"{name} must be {least} or more, not {value}.")

    @property
    def loading(self) -> dict[str, Any]:
        """The options that are set for loading a model."""
        return {name: value for name in ("dtype", "device") if (value := getattr(self, name))}

    def select(self, questions: Sequence[Question]) -> dict[str, list[Question]]:
        """The questions to report on, by group."""
        groups = {
            group: self.take([q for q in questions if group_of(q) == group], self.split, self.limit)
            for group in self.groups
        }
        if not any(groups.values()):
            raise InputError(
                f"No question of the chosen groups has the split '{self.split}'; try 'all'."
            )
        return {group: some for group, some in groups.items() if some}

    def take(self, questions: Sequence[Question], split: str, limit: int | None) -> list[Question]:
        """One split's questions, or `all`."""
        some = [question for question in questions if split in ("all", question.settled_split)]
        if limit is not None:
            return pick(some, limit)
        if self.mode == "iterative" and all(question.rated for question in some):
            return some
        return list({(q.question, q.context): q for q in some}.values())


class Section(NamedTuple):
    """One group's answers, and each method's predictions on them."""

    answers: Answers
    methods: Mapping[str, Scored]


class Experiment:
    """Runs a plan. Stopped and run again, it takes what is done from the cache.

    Args:
        judge: Makes the judge from a way to get the base model. Only called if one is needed.
        place: The cache's folder. True is the usual one, and False keeps nothing.
    """

    def __init__(
        self,
        lm: ConfidenceLM,
        questions: Sequence[Question],
        plan: Plan,
        judge: Callable[[Callable[[], ConfidenceLM]], Judge],
        place: CacheFolder = True,
    ) -> None:
        self.questions, self.plan = questions, plan
        self._peers = Peers(plan.peers or ())
        if taken := [name for name in self._peers.names if name in (*METHODS, *plan.compare)]:
            raise InputError(f"A peer is named {taken[0]!r}, as a method or model is. Rename it.")
        self._methods = Methods(
            lm,
            cache(self._train),
            base_model=plan.base_model,
            luq_samples=plan.luq_samples,
            cache=place,
            options=plan.loading,
        )

        def base() -> ConfidenceLM:
            return self._methods.base

        self._source = AnswerSource(
            lm, base, cache(lambda: judge(base)), plan.decoding, Cache(place)
        )

    def run(self) -> dict[str, Section]:
        """The sections of the report. On the test split, each method is also calibrated on dev."""
        plan = self.plan
        groups = {name: self._get(some) for name, some in plan.select(self.questions).items()}
        dev_limit = plan.limit if plan.dev_limit is None else plan.dev_limit
        held_out = plan.take(self.questions, "dev", dev_limit) if plan.split == "test" else []
        dev = self._get(held_out) if held_out else None
        scored: dict[str, dict[str, Scored]] = {group: {} for group in groups}
        for name in dict.fromkeys([*plan.methods, *plan.compare, *self._peers.names]):
            other = None
            if name in plan.compare and name not in plan.methods:
                other = load_plain(name, backend=None, **plan.loading)
            calibrator = (
                _fit(name, Scored(dev.rows, self._predict(name, other, dev))) if dev else None
            )
            for group, answers in groups.items():
                predictions = self._predict(name, other, answers)
                scored[group][name] = Scored(answers.rows, predictions, calibrator)
            if other:
                other.close()
        return {group: Section(groups[group], methods) for group, methods in scored.items()}

    def _get(self, questions: Sequence[Question]) -> Answers:
        answers = self._source.get(self.plan.mode, questions)
        if not any(row.is_rated for row in answers.rows):
            raise InputError(f"None of {len(questions)} answers has a rated sentence.")
        return answers

    def _train(self) -> list[RatedAnswer]:
        if not (questions := self.plan.take(self.questions, "train", None)):
            raise InputError("The methods 'constant' and 'probe' need a train split to fit on.")
        return [row for row in self._source.get("iterative", questions).rows if row.is_rated]

    def _predict(
        self, name: str, other: ConfidenceLM | None, answers: Answers
    ) -> list[Predictions]:
        if name == OURS and answers.own is not None:
            return answers.own
        rows = answers.rows
        if name in self._peers.names:
            return self._peers.predict(name, rows)
        return self._methods.tag(other, rows) if other else self._methods.predict(name, rows)


def _fit(name: str, dev: Scored) -> Calibrator | None:
    try:
        return Calibrator.fit([pair for pairs in dev.pairs for pair in pairs])
    except InputError as error:
        logger.warning("%s is shown raw only. %s", name, error)
        return None
