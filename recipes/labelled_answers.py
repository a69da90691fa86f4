"""Readers of answers that people labelled. docs/fit.md gives the two formats and the credits."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from lovec.errors import InputError
from lovec.fitting.examples import Example, Sentence
from lovec.text.sentences import split_sentences
from lovec.types.rated import Split
from lovec.types.records import read_lines

Row = TypeVar("Row")


class Mark(BaseModel):
    """Contradicted or unsupported words, by their offsets in the answer."""

    start: int
    end: int


class MarkedAnswer(BaseModel):
    """A line of RAGTruth: an answer from passages, in which people marked the wrong words."""

    task: str
    split: Split
    question: str
    context: list[str] | str
    answer: str
    spans: list[Mark]

    @property
    def passages(self) -> list[str]:
        return [self.context] if isinstance(self.context, str) else self.context

    def marks_in(self, start: int, end: int) -> list[tuple[int, int]]:
        """The marked parts of `answer[start:end]`, by their offsets in that."""
        inside = ((max(s.start, start), min(s.end, end)) for s in self.spans)
        return [(first - start, last - start) for first, last in inside if first < last]

    def example(self) -> Example:
        """The answer with each sentence rated 0 if any of it is marked, and else 10."""
        sentences = []
        for start, end in split_sentences(self.answer):
            text, marks = self.answer[start:end], self.marks_in(start, end)
            rating = 0 if marks else 10
            sentences.append(
                Sentence(
                    text=text, start=start, end=end, factuality=rating, kind="any", spans=marks
                )
            )
        return Example(
            question=self.question,
            context="\n\n".join(self.passages),
            answer=self.answer,
            sentences=sentences,
            source="ragtruth",
            split=self.split,
        )


class LabelledSentence(BaseModel):
    text: str
    supported: bool


class LabelledAnswer(BaseModel):
    """A line of TruthfulQA, LFQA, FELM, ExpertQA, ClaimVerify or WiCE."""

    split: Split
    question: str
    context: list[str] = []
    sentences: list[LabelledSentence]

    def example(self) -> Example:
        """The answer with each sentence rated 10 if it is supported, and else 0."""
        sentences = [
            {"text": sentence.text, "factuality": 10 * sentence.supported, "kind": "any"}
            for sentence in self.sentences
            if sentence.text.strip()
        ]
        question = self.question.strip() or "What does the context say?"
        context = "\n\n".join(self.context) or None
        return Example.model_validate(
            {"question": question, "context": context, "sentences": sentences, "split": self.split}
        )


def read_ragtruth(file: str | Path, split: Split) -> list[Example]:
    """Return one split of the QA task."""
    rows = [
        r.example() for r in read_lines(file, MarkedAnswer) if (r.task, r.split) == ("qa", split)
    ]
    if not rows:
        raise InputError(f"{file} has no row with the task 'qa' and the split '{split}'.")
    return rows


def read_labelled(file: str | Path, split: Split) -> list[Example]:
    """Return one split of a file of `LabelledAnswer`s."""
    rows = [row.example() for row in read_lines(file, LabelledAnswer) if row.split == split]
    if not rows:
        raise InputError(f"{file} has no row with the split '{split}'.")
    return rows


def grouped(rows: Sequence[Row], key: Callable[[Row], object]) -> list[list[Row]]:
    """Return the rows that share a key, in the order in which the keys first come."""
    groups: dict[object, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def sample_questions(
    examples: Sequence[Example], questions: int | None = None, answers: int | None = None
) -> list[Example]:
    """Return a seeded sample: so many `answers` to each of so many `questions`. None means all."""
    groups = grouped(examples, lambda example: example.group)
    chosen = random.Random(0).sample(groups, len(groups))[:questions]
    return [e for group in chosen for e in random.Random(0).sample(group, len(group))[:answers]]


def balanced(examples: Sequence[Example], each: int) -> list[Example]:
    """Return up to `each` true and `each` false one-sentence answers to every question, seeded."""
    chosen = []
    for group in grouped(examples, lambda example: example.question):
        shuffled = random.Random(0).sample(group, len(group))
        for rating in (10, 0):
            chosen += [example for example in shuffled if example.ratings == [rating]][:each]
    return chosen
