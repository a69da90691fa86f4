"""A language model as the fact-checker, on any backend."""

import logging
from collections.abc import Sequence
from typing import Any, Self

from lovec import runtime
from lovec.cache import Cache, Place
from lovec.errors import InputError
from lovec.judges.base import Case, Judge, Rating
from lovec.model import ConfidenceLM
from lovec.plain import load_plain
from lovec.scorers.asking import FORMS, NO_CLAIM, Mode, request
from lovec.text.quotes import Quotes

__all__ = ["LLMJudge", "Mode"]

logger = logging.getLogger(__name__)

_SENTENCES_AT_ONCE = 32


class LLMJudge(Judge):
    """Asks a model about each sentence. Where it gives probabilities, a rating is their mean.

    Args:
        lm: Any model, also the one whose answers are rated.
        mode: `graded` asks for 0 to 10; `yes_no` asks whether the sentence is true.
        use_evidence: If False, the model goes by what it knows.
        evidence_characters: Longer evidence is cut to the sentences that bear on the answer.
        cache: Where readable verdicts are kept.
    """

    def __init__(
        self,
        lm: ConfidenceLM,
        mode: Mode = "graded",
        *,
        use_evidence: bool = True,
        evidence_characters: int = 6000,
        cache: Place = True,
    ) -> None:
        if mode not in FORMS:
            raise InputError(f"mode must be 'graded' or 'yes_no', not {mode!r}.")
        self.lm = lm
        self.name = f"{lm.name}, {mode}{'' if use_evidence else ', no evidence'}"
        self.needs_evidence = use_evidence
        self.evidence_characters = evidence_characters
        self._form = FORMS[mode]
        self._cache = Cache(cache)

    @classmethod
    def from_server(
        cls, base_url: str, model: str, *, api_key: str | None = None, **options: Any
    ) -> Self:
        """A judge behind an OpenAI-compatible chat API.

        `options` are those of the class, and the server's of `ConfidenceLM.from_server`.
        """
        from lovec.backends.server.connection import ServerOptions

        server = {name: options.pop(name) for name in ServerOptions.model_fields & options.keys()}
        return cls(load_plain(model, base_url, api_key=api_key, **server), **options)

    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        return [[None if v == NO_CLAIM else v for v in some] for some in self.verdicts(cases)]

    def verdicts(self, cases: Sequence[Case]) -> list[list[Any]]:
        """The ratings, with `NO_CLAIM` told apart from a reply that can't be read."""
        self.check(cases)
        model, ask = self.lm.model, self._form.ask
        requests = [text for case in cases for text in self._requests(case)]
        verdicts = self._cache.map(
            lambda some: runtime.run_all(ask(model, model.backend.session(), r) for r in some),
            requests,
            scope=["judge", self.lm.fingerprint, self._form.instruction, self._form.endings],
            chunk=_SENTENCES_AT_ONCE,
            label="Rating" if len(requests) > 8 * _SENTENCES_AT_ONCE else None,
        )
        if unread := verdicts.count(None):
            logger.warning("%d of %d replies of the judge can't be read.", unread, len(verdicts))
        ratings = iter(verdicts)
        return [[next(ratings) for _ in case.sentences] for case in cases]

    def _requests(self, case: Case) -> list[str]:
        evidence = case.text if self.needs_evidence else ""
        if len(evidence) > self.evidence_characters:
            evidence = Quotes(evidence).select(" ".join(case.sentences), self.evidence_characters)
        shared = {"Evidence": evidence, "Question": case.question}
        if not case.question and len(case.sentences) > 1:
            shared["The answer starts"] = case.sentences[0]
        return [request(shared, sentence) for sentence in case.sentences]
