"""The public data sets of the paper, each in the format that its authors publish."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, AliasPath, BaseModel, Field, Json

from lovec.data.questions import ENTITY_QUESTION, Question
from lovec.errors import InputError, needs_extra
from lovec.types.rated import RatedAnswer, Split
from lovec.types.records import json_items, json_lines, table_rows, text_lines, validate

_WIKIBIO_RATINGS = {"accurate": 10, "minor_inaccurate": 5, "major_inaccurate": 0}
_END_OF_NAME = re.compile(r"\s*[(,]| (?:was|is|has|had) ")


class _Page(BaseModel):
    text: str | None = None
    status_code: int | None = 200


class _WildHallucination(BaseModel):
    entity: str = Field(pattern=r"\S")
    info: list[_Page]


def read_wildhallucinations(source: str | Path) -> list[Question]:
    """A Hub id, a Parquet file or JSON lines, split as in the paper: 20% off, then halved."""
    with needs_extra("eval"):
        from datasets import Dataset, load_dataset

    if {".jsonl", ".json"} & set(Path(source).suffixes):
        records = list(json_lines(source))
    else:
        try:
            files = {"path": "parquet", "data_files": str(source)}
            table = load_dataset(
                **(files if Path(source).is_file() else {"path": str(source)}), split="train"
            )
        except Exception as error:
            raise InputError(f"Can't load WildHallucinations from {source}: {error}") from error
        records = [(f"{source}, row {number}", row) for number, row in enumerate(table, start=1)]
    rows = [validate(*record, _WildHallucination) for record in records]
    if len(rows) < 6:
        raise InputError(f"{source} has {len(rows)} rows, too few to split 8:1:1.")

    first = Dataset.from_dict({"row": range(len(rows))}).train_test_split(test_size=0.2, seed=42)
    second = first["test"].train_test_split(test_size=0.5, seed=42)
    splits: dict[Split, Dataset] = {
        "train": first["train"],
        "dev": second["train"],
        "test": second["test"],
    }
    return [
        Question(
            entity=row.entity,
            evidence="\n\n".join(p.text for p in row.info if p.text and p.status_code == 200),
            source="wildhallucinations",
            split=split,
        )
        for split, part in splits.items()
        for row in (rows[index] for index in part["row"])
    ]


def read_bios(file: str | Path) -> list[Question]:
    """FActScore's list of people, one on each line."""
    return [Question(entity=name, source="bios") for _, name in text_lines(file)]


class _Fact(BaseModel):
    label: Literal["S", "NS", "IR"]


class _Annotated(BaseModel):
    text: str = Field(min_length=1)
    facts: list[_Fact] | None = Field(default=None, alias="human-atomic-facts")


class _Biography(BaseModel):
    input: str = Field(pattern=r"\S")
    topic: str
    annotations: list[_Annotated] | None


def read_factscore(file: str | Path) -> list[Question]:
    """FActScore's labelled biographies. A rating is the share of a sentence's facts that hold."""

    def rating(facts: list[_Fact] | None) -> int | None:
        return round(10 * sum(f.label == "S" for f in facts) / len(facts)) if facts else None

    questions = []
    for place, value in json_lines(file):
        row = validate(place, value, _Biography)
        if row.annotations:  # Without any, the model abstained.
            rated = [(sentence.text, rating(sentence.facts)) for sentence in row.annotations]
            asked = row.input.removeprefix("Question: ")
            questions.append(Question.of(_rated(place, asked, row.topic, "factscore", rated)))
    return questions


class _WikiBio(BaseModel):
    wiki_bio_text: str
    gpt3_sentences: list[str]
    annotation: list[Literal["accurate", "minor_inaccurate", "major_inaccurate"]]


def read_wikibio(file: str | Path) -> list[Question]:
    """SelfCheckGPT's biographies. The file names no subject, so the article's opening does."""
    questions = []
    for place, value in json_lines(file):
        row = validate(place, value, _WikiBio)
        if len(row.annotation) != len(row.gpt3_sentences):
            raise InputError(f"{place}: annotation needs one label for each of gpt3_sentences.")
        entity = _END_OF_NAME.split(row.wiki_bio_text, maxsplit=1)[0][:80]
        labelled = zip(row.gpt3_sentences, row.annotation, strict=True)
        rated = [(text, _WIKIBIO_RATINGS[label]) for text, label in labelled]
        answer = _rated(place, ENTITY_QUESTION.format(entity=entity), entity, "wikibio", rated)
        questions.append(Question.of(answer, row.wiki_bio_text))
    return questions


class _PopQA(BaseModel):
    s_wiki_title: str
    question: str
    possible_answers: Json[list[str]]


def read_popqa(file: str | Path) -> list[Question]:
    """PopQA's table. As in the paper, the long question is about the subject's page title."""
    rows = (validate(*record, _PopQA) for record in table_rows(file, ["s_wiki_title"]))
    return [
        Question(
            entity=row.s_wiki_title,
            short_question=row.question,
            aliases=row.possible_answers,
            source="popqa",
        )
        for row in rows
    ]


class _Trivia(BaseModel):
    question: str = Field(pattern=r"\S", validation_alias=AliasChoices("Question", "question"))
    value: str = Field(
        validation_alias=AliasChoices(
            AliasPath("Answer", "Value"), AliasPath("answer", "value"), "gold_answer"
        )
    )
    aliases: list[str] = Field(
        validation_alias=AliasChoices(
            AliasPath("Answer", "Aliases"), AliasPath("answer", "aliases"), "aliases"
        )
    )


def read_triviaqa(file: str | Path) -> list[Question]:
    """TriviaQA's own JSON, the Hub's rows, or a list of `question`, `gold_answer` and `aliases`."""
    records = json_lines(file) if ".jsonl" in Path(file).suffixes else json_items(file)
    return [
        Question(question=row.question, aliases=[row.value, *row.aliases], source="triviaqa")
        for row in (validate(*record, _Trivia) for record in records)
    ]


def _rated(
    place: str, question: str, entity: str, source: str, rated: Sequence[tuple[str, int | None]]
) -> RatedAnswer:
    sentences = [{"text": text, "factuality": rating} for text, rating in rated]
    fields = {"question": question, "entity": entity, "source": source, "split": "test"}
    return validate(place, {**fields, "sentences": sentences}, RatedAnswer)
