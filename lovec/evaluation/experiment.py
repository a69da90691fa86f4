"""One evaluation: getting rated answers, and each method's predictions on them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, get_args

from lovec.cache import Cache, CacheFolder
from lovec.calibration.calibrator import Calibrator
from lovec.data.questions import Question
from lovec.errors import InputError
from lovec.evaluation.analyses import Scored
from lovec.evaluation.answers import ANSWERS_AT_ONCE, own_answers
from lovec.evaluation.methods import Methods
from lovec.evaluation.peers import peer_predictions, read_peers
from lovec.evaluation.plan import Method, Plan
from lovec.judges import Judge
from lovec.labelling.drafts import draft_answers, rate_answers
from lovec.model import ConfidenceLM
from lovec.plain import load_plain
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer

logger = logging.getLogger(__name__)


class Section(NamedTuple):
    """One group's rated answers, and each method's predictions on them.

    Attributes:
        base: In free-form mode, the base model's rated answers to the same questions.
    """

    rows: list[RatedAnswer]
    methods: dict[str, Scored]
    base: Sequence[RatedAnswer] = ()


class Experiment:
    """Runs a plan. Stopped and run again, it takes what is done from the cache.

    Args:
        judge: Makes the judge, given a function that returns the base model. It is called only
            if answers have to be rated.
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
        self.questions, self.plan, self._peers = questions, plan, read_peers(plan.peers)
        if taken := self._peers.keys() & {*get_args(Method), *plan.compare}:
            raise InputError(f"A peer is named {min(taken)!r}, as a method or model is. Rename it.")
        self._methods = Methods(lm, plan, Cache(place), cache(self._training_rows))
        self._judge = cache(lambda: judge(lambda: self._methods.base))

    def run(self) -> dict[str, Section]:
        """Return each group's section. On the test split, each method is also calibrated on dev."""
        plan = self.plan
        groups = plan.select(self.questions)
        dev_limit = plan.limit if plan.dev_limit is None else plan.dev_limit
        if plan.split == "test" and (dev := plan.take(self.questions, "dev", dev_limit)):
            groups["dev"] = dev
        sections = {group: self._section(some, plan.mode) for group, some in groups.items()}
        for name in dict.fromkeys([*plan.methods, *plan.compare, *self._peers]):
            self._add_method(name, sections)
        return {group: section for group, section in sections.items() if group != "dev"}

    def _section(self, questions: Sequence[Question], mode: str) -> Section:
        """The answers, written and rated if need be. Their writer's predictions come with them."""
        if mode != "iterative":
            rows, own = own_answers(self._methods.lm, questions, self.plan, self._methods.cache)
            drafts = self._drafts(questions) if mode == "free-form" else []
            asked = [*questions, *questions[: len(drafts)]]  # In one batch, for a blind sheet.
            rated = rate_answers(self._judge(), asked, rows + drafts)
            rows, base = rated[: len(rows)], rated[len(rows) :]
            ours = {"lovec": Scored(rows, own)} if "lovec" in self.plan.methods else {}
            section = Section(rows, ours, base)
        elif all(question.rated for question in questions):
            section = Section([question.rated for question in questions if question.rated], {})
        else:
            section = Section(rate_answers(self._judge(), questions, self._drafts(questions)), {})
        if not any(row.is_rated for row in section.rows):
            raise InputError(f"None of {len(questions)} answers has a rated sentence.")
        return section

    def _drafts(self, questions: Sequence[Question]) -> list[RatedAnswer]:
        decoding, methods = Decoding(max_new_tokens=self.plan.max_new_tokens), self._methods
        return draft_answers(methods.base, questions, decoding, methods.cache, ANSWERS_AT_ONCE)

    def _training_rows(self) -> list[RatedAnswer]:
        if not (questions := self.plan.take(self.questions, "train", None)):
            raise InputError("The methods 'constant' and 'probe' need a train split to fit on.")
        return [row for row in self._section(questions, "iterative").rows if row.is_rated]

    def _add_method(self, name: Any, sections: Mapping[str, Section]) -> None:
        """Run a method, a peer or a model to compare with on each section, and calibrate it."""
        with ExitStack() as loaded:
            if name in self._peers:
                predict = partial(peer_predictions, name, self._peers[name])
            elif name in self.plan.methods:
                predict = partial(self._methods.predict, name)
            else:
                lm = loaded.enter_context(
                    closing(load_plain(name, backend=None, **self.plan.loading))
                )
                predict = partial(replace(self._methods, lm=lm).predict, "lovec")
            for rows, methods, _ in sections.values():
                methods[name] = methods.get(name) or Scored(rows, predict(rows))
        if dev := sections.get("dev"):
            try:
                calibrator = Calibrator.fit([p for pairs in dev.methods[name].pairs for p in pairs])
                for _, methods, _ in sections.values():
                    methods[name].calibrator = calibrator
            except InputError as error:
                logger.warning("%s is shown raw only. %s", name, error)
