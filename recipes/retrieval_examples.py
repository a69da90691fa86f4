"""Questions with passages that do and don't answer them, from the training splits."""

import random
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from lovec import FolderRetriever, Passage
from lovec.data.bundled import bundled_path
from lovec.retrieval.queries import last_questions
from lovec.scorers.base import Claim
from lovec.text.prompts import to_messages
from lovec.types.records import read_lines
from recipes.real_documents import overlap, read_questions, words


class Example(NamedTuple):
    """A question with passages, whether they answer it, and the group that it is held out with."""

    claim: Claim
    answers: bool
    group: str


class DocumentQuestion(BaseModel):
    """A line of `data/document_questions.jsonl`.

    Attributes:
        locator: Words of the passage that answers, or of the one that only seems to.
    """

    question: str
    answerable: bool
    corpus: str
    file: str
    locator: str


class Facts(BaseModel):
    """A line of `data/facts.jsonl`: the facts that answer a question, and some that come close."""

    question: str
    answering: list[str]
    others: list[str]


def example(question: str, passages: tuple[Passage, ...], answers: bool, group: str) -> Example:
    return Example(Claim("", to_messages(question), passages), answers, group)


def asked_passages(search: FolderRetriever, corpus: str) -> dict[Passage, list[DocumentQuestion]]:
    """The passages that the model-written questions are about, with their questions."""
    asked: dict[Passage, list[DocumentQuestion]] = {}
    rows = read_lines(bundled_path("data/document_questions.jsonl"), DocumentQuestion)
    for row in sorted((row for row in rows if row.corpus == corpus), key=lambda row: row.file):
        for passage in search(f"{row.locator} {row.file}"):
            if passage.metadata["source"] == row.file and words(row.locator) in words(passage.text):
                asked.setdefault(passage.model_copy(update={"score": None}), []).append(row)
                break
    return asked


def shared_contexts(real: Path, corpus: str, characters: int = 250) -> list[Example]:
    """Questions that share a few passages, which a language model then reads only once.

    Each context is also set against the questions of others that come nearest to it, so that a
    question's style doesn't give its label away.

    Args:
        characters: A passage is used if it has a question for every so many of its characters.
    """
    search = FolderRetriever(real / corpus / "docs", k=30, embeddings=None)
    asked = asked_passages(search, corpus)
    hits = {
        row.question: ([passage.id for passage in search(row.question)], own)
        for own, rows in asked.items()
        for row in rows
        if row.answerable
    }
    waiting = [p for p, rows in asked.items() if len(p.full_text) <= characters * len(rows)]
    examples, draws = [], random.Random(0)
    while waiting:
        count = min(draws.randint(2, 4), len(waiting))
        context, waiting = tuple(draws.sample(waiting[:count], count)), waiting[count:]
        ranks = sorted(
            (min(ranks), question)
            for question, (found, own) in hits.items()
            if own not in context
            and (ranks := [found.index(p.id) for p in context if p.id in found])
        )
        labels = {question: False for _, question in ranks[:count]}
        labels |= {row.question: row.answerable for passage in context for row in asked[passage]}
        examples += [example(q, context, answers, context[0].text) for q, answers in labels.items()]
    return examples


def single_passages(real: Path, corpus: str) -> list[Example]:
    """Each question with its passage; an answerable one also with the best hit in another file."""
    search, examples = FolderRetriever(real / corpus / "docs", k=30, embeddings=None), []
    for passage, rows in asked_passages(search, corpus).items():
        for row in rows:
            examples.append(example(row.question, (passage,), row.answerable, row.file))
            others = [p for p in search(row.question) if p.metadata["source"] != row.file]
            if row.answerable and others:
                examples.append(example(row.question, (others[0],), False, row.file))
    return examples


def clapnq_examples(real: Path, count: int) -> list[Example]:
    """Real searches, each with a short passage that answers it or only seems to."""
    examples = []
    for row in read_questions(real / "clapnq", "train", 10**6):
        text = (real / "clapnq/docs" / row["file"]).read_text("utf-8").strip()
        question, answers = row["messages"][-1]["content"], row["kind"] == "answerable"
        examples += [example(question, (Passage(text),), answers, text)] * (len(text) < 1100)
    return examples[:count]


def mtrag_examples(real: Path, corpus: str, count: int) -> list[Example]:
    """Turns of people's chats. A search that is told the reference finds the answering passage."""
    search, examples = FolderRetriever(real / corpus / "docs", k=3, embeddings=None), []
    for row in read_questions(real / corpus, "train", 10**6):
        question, answers = row["messages"][-1]["content"], row["kind"] == "answerable"
        for passage in search(f"{question} {row['reference'] if answers else ''}")[:1]:
            is_found = any(overlap(passage, quote) > 0.5 for quote in row["evidence"])
            if is_found == answers and len(question.split()) > 5:  # Shorter ones need their chat.
                examples.append(example(question, (passage,), answers, passage.text))
    return examples[:count]


def chat_examples(real: Path, corpus: str, each: int) -> list[Example]:
    """Turns of people's chats, after two earlier exchanges, with what the default search finds.

    There are `each` that it answers, and as many that are unanswerable or whose files it misses.
    """
    search = FolderRetriever(real / corpus / "docs", k=3)
    found: dict[bool, list[Example]] = {True: [], False: []}
    for row in read_questions(real / corpus, "train", 10**6):
        earlier, last = last_questions(row["messages"])
        passages = tuple(search(last, earlier=earlier))
        quotes = row["evidence"] if row["kind"] == "answerable" else []
        answers = any(overlap(passage, quote) > 0.5 for passage in passages for quote in quotes)
        is_missed = quotes and not any(passage.name in row["file"] for passage in passages)
        if answers or is_missed or row["kind"] == "unanswerable":
            claim = Claim("", to_messages(row["messages"][-5:]), passages)
            found[answers].append(Example(claim, answers, row["messages"][0]["content"]))
    return found[True][:each] + found[False][:each]


def fact_examples(count: int) -> list[Example]:
    """Questions with the fact that answers, and with a neighbour: another product's or year's."""
    rows = random.Random(0).sample(read_lines(bundled_path("data/facts.jsonl"), Facts), count)
    return [
        example(row.question, (Passage("\n".join(facts)),), answers, row.question)
        for row in rows
        for facts, answers in ((row.answering, True), (row.others[:1], False))
        if facts
    ]
