"""Fact-checkers, which rate sentences from 0 to 10 against evidence."""

from lovec.judges.alias import AliasJudge
from lovec.judges.llm import LLMJudge
from lovec.judges.local import LocalJudge
from lovec.judges.sheet import SheetJudge
from lovec.scorers.judge import Judge, Rating, ScorerJudge
from lovec.types.case import Case

__all__ = [
    "AliasJudge",
    "Case",
    "Judge",
    "LLMJudge",
    "LocalJudge",
    "Rating",
    "ScorerJudge",
    "SheetJudge",
]
