"""The paper's baselines: confidences from a model that was not trained to give any."""

import math
from bisect import bisect_right
from statistics import fmean
from typing import cast

from lovec.backends.base import OpenSession
from lovec.backends.plain import plain_transcript
from lovec.backends.view import Model
from lovec.errors import InputError, ScoreError
from lovec.scorers.asking import FORMS, Mode, request, verdict_score
from lovec.scorers.base import Claim, Score, Scorer
from lovec.scorers.luq import LUQ

BASELINES = ("token-probability", "p-true", "verbalized", "luq")


def make_baseline(name: str, model: Model, luq_samples: int = 5) -> Scorer:
    """One of `BASELINES` on a model, which sees no tags and is asked for none."""
    model = Model(model.backend, model.prompter.changed(instruction=""))
    match name:
        case "token-probability":
            return TokenProbability(model)
        case "p-true" | "verbalized":
            return SelfRating(model, "yes_no" if name == "p-true" else "graded")
        case "luq":
            return Consistency(model, luq_samples)
    raise InputError(f"There is no baseline {name!r}. Choose from: {', '.join(BASELINES)}.")


class TokenProbability:
    """The exponential of the mean log-probability of the sentence's tokens."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model.backend.session(), OpenSession):
            raise InputError(
                "token-probability needs a model in this process, on the transformers or 4bit "
                "backend. With a server or vLLM, choose p-true, verbalized or luq."
            )
        self.model = model

    async def score(self, claim: Claim) -> float:
        view, (_, prompter, _) = claim.view(self.model), self.model
        assert prompter.tokenizer is not None
        sentence = prompter.escape(claim.text)
        text = view.transcript(prompter.escape(claim.prefix) + sentence).text
        read = prompter.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        start = bisect_right([end for _, end in read["offset_mapping"]], len(text) - len(sentence))
        session = cast(OpenSession, view.session)
        if not (logprobs := await session.token_logprobs(tuple(read["input_ids"]), start)):
            raise ScoreError("An empty sentence has no token probability.")
        return min(1.0, math.exp(fmean(logprobs)))


class SelfRating:
    """The model as its own judge. It sees no evidence but the passages that it had."""

    def __init__(self, model: Model, mode: Mode) -> None:
        self._model, self._form = model, FORMS[mode]

    async def score(self, claim: Claim) -> Score:
        # One session for the answer, so that each sentence costs only its own tokens.
        if (session := claim.memory.get(self)) is None:
            session = claim.memory[self] = self._model.backend.session()
        evidence = "\n\n".join(passage.text for passage in claim.passages).strip()
        asked = request({"Evidence": evidence, "Question": claim.question}, claim.text)
        return verdict_score(await self._form.ask(self._model, session, asked), claim.text)


class Consistency:
    """LUQ: the sentence's mean support by other answers, which are sampled once for each prompt."""

    def __init__(self, model: Model, samples: int) -> None:
        self._model, self._samples, self._luq = model, samples, LUQ()

    def score(self, claim: Claim) -> float:
        if (key := (self, claim.passages)) not in claim.memory:
            prompt = plain_transcript(self._model, claim.messages, [p.text for p in claim.passages])
            claim.memory[key] = LUQ.sample(self._model, [prompt], self._samples)
        return self._luq.score([[claim.text]], claim.memory[key])[0][0]
