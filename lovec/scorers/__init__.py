"""Ways to give a sentence a confidence."""

from lovec.scorers.base import Claim, Score, Scorer

__all__ = ["Claim", "Score", "Scorer"]
