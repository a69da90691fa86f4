"""RAGTruth (Niu et al., MIT): answers from passages, in which people marked the wrong words."""

import random
from pathlib import Path

from pydantic import BaseModel

from lovec.errors import InputError
from lovec.fitting.examples import Example, Sentence
from lovec.text.sentences import split_sentences
from lovec.types.rated import Split
from lovec.types.records import read_lines


class Mark(BaseModel):
    """Contradicted or unsupported words, by their offsets in the answer."""

    start: int
    end: int


class MarkedAnswer(BaseModel):
    """One line of the file."""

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


def read_ragtruth(file: str | Path, split: Split, count: int | None = None) -> list[MarkedAnswer]:
    """The answers of the QA task, question by question: all, or those to a seeded `count`."""
    questions: dict[str, list[MarkedAnswer]] = {}
    for row in read_lines(file, MarkedAnswer):
        if (row.task, row.split) == ("qa", split):
            questions.setdefault(row.question, []).append(row)
    if not questions:
        raise InputError(f"{file} has no row with the task 'qa' and the split '{split}'.")
    shuffled = random.Random(0).sample(list(questions.values()), len(questions))
    return [answer for answers in shuffled[:count] for answer in answers]
