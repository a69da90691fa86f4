"""Fact-checkers, which rate sentences from 0 to 10 against evidence."""

from lovec.judges.alias import AliasJudge
from lovec.judges.base import Case, Judge, Rating
from lovec.judges.llm import LLMJudge
from lovec.judges.local import LocalJudge
from lovec.judges.sheet import SheetJudge

__all__ = ["AliasJudge", "Case", "Judge", "LLMJudge", "LocalJudge", "Rating", "SheetJudge"]
