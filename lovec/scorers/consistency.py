"""Scoring without passages: how far the writer's other answers to the question agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lovec import runtime
from lovec.backends.plain import plain_transcript, reported_usage
from lovec.backends.view import Model
from lovec.errors import ContextWindowError
from lovec.scorers.base import Claim, Score
from lovec.scorers.checker import Checker, Weights
from lovec.scorers.evidence import EvidenceScorer
from lovec.scorers.pairs import Features, mean_features
from lovec.text.prompts import with_instruction
from lovec.text.tags import CLOSE, OPEN
from lovec.text.thoughts import without_thoughts
from lovec.types.answer import Usage
from lovec.types.checks import check_count
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage

_FIRST_SEED = 918_273_645  # Far from any that a caller gives the answer itself.
_LEAD = 1.5  # How many times as long as the answer so far an unfinished sample must be.
_TAG = re.compile(rf" ?{OPEN}[^<]*(?:{CLOSE})?")


@dataclass
class _Sample:
    seed: int
    text: str = ""
    is_whole: bool = False


class ConsistencyScorer:
    """Checks each sentence against other answers that the writer gives to the same prompt.

    It can't catch a mistake that the writer always makes. The samples are written side by side,
    once for each answer, and their tokens count in the answer's `usage`.

    Args:
        writer: The model to sample, such as `lm.model`.
        samples: How many other answers to ask for.
        device: Where the checker runs.
        hub: The arguments for downloading its model, such as `cache_dir`.
    """

    tokens_at_once = 256
    """What a local model adds to a sample when the answer outgrows it. A chat API writes it all."""

    def __init__(
        self, writer: Model, *, samples: int = 4, device: str | None = None, **hub: Any
    ) -> None:
        check_count(samples, "samples")
        self._writer, self._seeds = writer, range(_FIRST_SEED, _FIRST_SEED + samples)
        self._checker, self._weights = Checker(device, **hub), Weights.bundled("consistency")
        self.fingerprint = f"{self._checker.fingerprint} {samples}"

    async def score(self, claim: Claim) -> Score:
        samples = claim.memory.setdefault((self, claim.passages), [*map(_Sample, self._seeds)])
        usage = sum(await runtime.gather(self._extend(one, claim) for one in samples), Usage())
        texts = [_TAG.sub("", without_thoughts(sample.text)) for sample in samples]
        return replace(await runtime.in_thread(self.compare, claim, texts), usage=usage)

    def compare(self, claim: Claim, samples: Sequence[str]) -> Score:
        """The score of a sentence, given the texts of the other answers."""
        verdicts = [self._checker.features(replace(claim, passages=(Passage(s),))) for s in samples]
        return Score(self.confidence(verdicts), kind=self._checker.kind(claim.text))

    def confidence(self, verdicts: Sequence[Features]) -> float:
        """The confidence, from the checker's features for each sample."""
        return self._weights.probability(mean_features(verdicts))

    async def _extend(self, sample: _Sample, claim: Claim) -> Usage:
        """Write a sample until it ends, or is well ahead of the answer."""
        writer, usage = self._writer, Usage()
        chat = with_instruction(claim.messages, claim.instruction)
        context = [passage.full_text for passage in claim.passages]
        limit = self.tokens_at_once if writer.continues_answers else None
        fields = claim.handling.get(id(writer.backend))
        options = {"temperature": 1, "max_new_tokens": limit, "extra_body": fields}
        said = len(claim.text) + sum(len(statement.text) for statement in claim.earlier)
        while not sample.is_whole and len(sample.text) <= _LEAD * said:
            decoding = Decoding.parse({**options, "seed": sample.seed + len(sample.text)})
            try:
                transcript = plain_transcript(writer, chat, context, sample.text)
                stream = writer.backend.session().continue_text(transcript, decoding)
                chunks = [chunk async for chunk in stream]
            except ContextWindowError:
                if not sample.text:
                    raise
                break
            new, count = "".join(chunk.text for chunk in chunks), writer.prompter.count_tokens
            sample.text += new
            sample.is_whole = not (limit and new and any(chunk.cut_off for chunk in chunks))
            if limit:
                usage += Usage(input_tokens=count(transcript.text), output_tokens=count(new))
            else:
                usage += reported_usage(chunks)
        return usage


class EvidenceOrConsistency:
    """A server's default scorer: `evidence` if there are passages, and `consistency` if not."""

    def __init__(self, writer: Model, *, device: str | None = None, **hub: Any) -> None:
        self._evidence = EvidenceScorer(device=device, **hub)
        self._consistency = ConsistencyScorer(writer, device=device, **hub)
        self.fingerprint = self._consistency.fingerprint

    async def score(self, claim: Claim) -> Score:
        return await (self._evidence if claim.passages else self._consistency).score(claim)
