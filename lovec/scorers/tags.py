"""LoVeC's own scorer: the probabilities of the 11 scores in the tag after a sentence."""

from collections.abc import Sequence

from lovec.backends.view import Model
from lovec.errors import ScoreError
from lovec.scorers.base import Claim, Score
from lovec.text.tags import SCORE_ENDINGS, SCORE_PREFIX, SCORES, mean_score


class TagScorer:
    """The confidence is the scores' mean. It needs no hidden states, so any server will do."""

    def __init__(self, model: Model) -> None:
        self.model = model

    async def score(self, claim: Claim) -> Score:
        return to_score(await self.weigh(claim))

    async def weigh(self, claim: Claim) -> list[float]:
        """The probabilities of the 11 scores. A score that came with the sentence is certain."""
        if claim.written_score is not None:
            return [float(score == claim.written_score) for score in SCORES]
        view = claim.view(self.model)
        text = self.model.prompter.escape(claim.prefix + claim.text) + SCORE_PREFIX
        weights = await view.session.probabilities(view.transcript(text), SCORE_ENDINGS)
        if not (total := sum(weights)) > 0:
            raise ScoreError(f"The model gave no score from 0 to 10 for {claim.text!r}.")
        return [weight / total for weight in weights]


def to_score(distribution: Sequence[float]) -> Score:
    """The mean and the mode of the 11 scores."""
    return Score(mean_score(distribution), score=max(SCORES, key=distribution.__getitem__))
