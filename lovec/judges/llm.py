"""A language model as the fact-checker, on any backend."""

from collections.abc import Mapping
from typing import Any, Self

from lovec.cache import CacheFolder
from lovec.errors import InputError
from lovec.model import ConfidenceLM
from lovec.plain import load_plain
from lovec.scorers.asking import FORMS, AskingScorer, Mode
from lovec.scorers.judge import ScorerJudge

__all__ = ["LLMJudge", "Mode"]


class LLMJudge(ScorerJudge):
    """Asks a model about each sentence. Where it gives probabilities, a rating is their mean.

    Args:
        lm: Any model, also the one whose answers are rated.
        mode: `graded` asks for 0 to 10; `yes_no` asks whether the sentence is true.
        use_evidence: If False, the model goes by what it knows.
        evidence_characters: Longer evidence is cut to the quotes that bear on the sentence.
        cache: Where readable verdicts are kept. A server's are kept only in a folder named here.
    """

    def __init__(
        self,
        lm: ConfidenceLM,
        mode: Mode = "graded",
        *,
        use_evidence: bool = True,
        evidence_characters: int = 6000,
        cache: CacheFolder = True,
    ) -> None:
        if mode not in FORMS:
            raise InputError(f"mode must be 'graded' or 'yes_no', not {mode!r}.")
        self.lm = lm
        self.name = f"{lm.name}, {mode}{'' if use_evidence else ', no evidence'}"
        self.needs_evidence = use_evidence
        # The model behind a server's name may change at any time.
        origin = "" if cache is True and getattr(lm.backend, "is_server", False) else lm.fingerprint
        scorer = AskingScorer(lm.model, mode, evidence_characters if use_evidence else 0, origin)
        super().__init__(scorer, cache=cache)

    @classmethod
    def from_server(
        cls,
        base_url: str,
        model: str,
        *,
        mode: Mode = "graded",
        use_evidence: bool = True,
        evidence_characters: int = 6000,
        cache: CacheFolder = True,
        api_key: str | None = None,
        timeout: float | None = None,
        max_retries: int | None = None,
        max_concurrency: int | None = None,
        context_window: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Self:
        """A judge behind an OpenAI-compatible chat API.

        The arguments are those of the class, and those of `ConfidenceLM.from_server`.
        """
        lm = load_plain(
            model,
            base_url,
            api_key=api_key,
            timeout=timeout,
            max_retries=max_retries,
            max_concurrency=max_concurrency,
            context_window=context_window,
            extra_body=extra_body,
            headers=headers,
            query=query,
        )
        return cls(
            lm,
            mode,
            use_evidence=use_evidence,
            evidence_characters=evidence_characters,
            cache=cache,
        )
