"""A language model as the fact-checker, on any backend."""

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
        cls, base_url: str, model: str, *, api_key: str | None = None, **options: Any
    ) -> Self:
        """A judge behind an OpenAI-compatible chat API.

        `options` are those of the class, and the server's of `ConfidenceLM.from_server`.
        """
        from lovec.backends.server.connection import ServerOptions

        server = {name: options.pop(name) for name in ServerOptions.model_fields & options.keys()}
        return cls(load_plain(model, base_url, api_key=api_key, **server), **options)
