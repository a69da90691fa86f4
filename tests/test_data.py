"""Users' question files, and the public sets' formats. All rows here are made up."""

import json

import pytest
from datasets import Dataset

from lovec import InputError
from lovec.data.catalog import load_questions
from lovec.data.questions import read_questions
from lovec.judges import SheetJudge
from lovec.types.rated import held_out, read_rated, to_rated
from tests.helpers import row, write

ROWS = [{"entity": "Zoë, Jr.", "evidence": "A; b.\nC."}, {"entity": "1984", "evidence": "D."}]


def load(folder, name, content, dataset="questions", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_questions(dataset, [folder / name], **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.jsonl", "".join(json.dumps(row) + "\r\n\r\n" for row in ROWS)),
        ("q.JSON", json.dumps([ROWS[0], {"Entity": 1984, "EVIDENCE": ["D."], "split": None}])),
        ("q.csv", 'entity,evidence\n"Zoë, Jr.","A; b.\nC."\n1984,D.\n'),
        (
            "q.csv",
            'My list\r\n\r\nId; Entity ;EVIDENCE\r\n1;Zoë, Jr.;"A; b.\r\nC."\r\n;;\r\n2;1984;D.;',
        ),
        ("q.tsv", 'entity\tevidence\nZoë, Jr.\t"A; b.\nC."\n1984\tD.\n'),
        ("q.csv", 'Entity,Films\nentity,evidence\n"Zoë, Jr.","A; b.\nC."\n1984,D.\n'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them_read_the_same(tmp_path, name, content, encoding):
    questions = load(tmp_path, name, content.encode(encoding))
    assert [q.model_dump(include={"entity", "evidence"}) for q in questions] == ROWS
    assert questions[1].question.endswith("what you know about 1984?")


def test_names_get_their_evidence_and_split_from_another_file(tmp_path):
    evidence = write(tmp_path / "e.jsonl", [{**ROWS[0], "split": "dev"}])
    found = load(tmp_path, "names.txt", "Zoe\u0308,\xa0Jr. \r\n\r\nBob", evidence=evidence)
    assert [(q.entity, q.evidence, q.split) for q in found] == [
        ("Zoë, Jr.", "A; b.\nC.", "dev"),
        ("Bob", "", None),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.csv", 'entity,split\n"A\nB",dev\nC,val\n', "q.csv, line 4: split"),
        ("q.csv", "entity,evidence\n,Some.\n", "line 2: .*question or entity"),
        ("q.csv", "entity\nParis, Texas\n", "line 2: more cells"),
        ("q.csv", 'entity\n"Open\nB\n', "line 2: .*quotation"),
        ("q.csv", "```\nentity\nA\n```", "line 4: .*letter or digit"),
        ("q.csv", "name\nA\n", "no header with a column question or entity"),
        ("q.csv", "entity,Entity\nA,B\n", "two columns"),
        ("q.jsonl", '"A"\n\n{"entity": {}}', "q.jsonl, line 3: entity"),
        ("q.jsonl", "{", "line 1: Invalid JSON"),
        ("q.json", '["A", {"evidence": "B"}]', "item 2"),
        ("q.csv", "entity\nZoe".encode("utf-16-le"), "Save it as UTF-8"),
        ("q.jsonl", '[\n{"entity": "Al"}\n]', "line 1 starts a list"),
        ("q.json", '{"entity": "Al"}\n{"entity": "Bo"}', r"must end in \.jsonl"),
        ("q.txt", "\n", "no questions"),
        ("q.xlsx", "", "must end in"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", "{}\n"),
        ("q.tsv", "question\n{}\n"),
        ("q.csv", 'Question,\nid,question\n1,"{}"\n'),
        ("q.csv", "Quiz\n\nnumber;question\n1;{}\n"),
        ("q.csv", 'type,question\nquestion,"{}"\n'),
        ("q.json", '["{}"]'),
    ],
)
def test_a_question_is_found_in_any_layout(tmp_path, name, content):
    (found,) = load(tmp_path, name, content.format("Where is Cork, Ireland?"))
    assert (found.question, found.entity) == ("Where is Cork, Ireland?", "")


def test_a_question_among_names_is_a_name_with_a_warning(tmp_path, caplog):
    assert load(tmp_path, "q.txt", "Al\nBo\nWho Goes There?")[2].entity == "Who Goes There?"
    assert "line 3 is read as a name" in caplog.text


def test_evidence_is_joined_and_found_by_question_too(tmp_path):
    rows = [{"question": "Why?", "evidence": text} for text in ("A.", "B.", "A.")]
    evidence = write(tmp_path / "e.jsonl", rows)
    assert load(tmp_path, "q.txt", "Why?", evidence=evidence)[0].evidence == "A.\n\nB."
    write(evidence, [{"entity": "Al", "text": "A."}])
    with pytest.raises(InputError, match="field named evidence"):
        load(tmp_path, "q.txt", "Al", evidence=evidence)


@pytest.mark.parametrize(
    "read",
    [to_rated, lambda f: read_rated([f], "train"), lambda f: load_questions("rated", [f])],
)
@pytest.mark.parametrize(
    ("ratings", "cause"),
    [
        ([True], "r.jsonl, line 1: sentences.0.factuality.*10 for true"),
        ([7, False], "sentences.1.factuality.*10 for true"),
        (["TRUE"], "10 for true"),
        ([0.9], "sentences.0.factuality"),
        ([1, 0.0, None], r"r\.jsonl are all 0 or 1"),
    ],
)
def test_ratings_on_another_scale_are_refused(tmp_path, read, ratings, cause):
    sentences = [{"Text": "A.", "Factuality": rating} for rating in ratings]
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path / "r.jsonl", [{"question": "Q?", "sentences": sentences}]))


def test_wildhallucinations_has_the_papers_split_in_any_form(tmp_path):
    pages = [{"text": "Good.", "status_code": 200}, {"text": "Not found", "status_code": 404}]
    table = Dataset.from_list([{"entity": f"E{i}", "info": pages} for i in range(50)])
    table.to_parquet(tmp_path / "w.parquet")
    questions = load_questions("wildhallucinations", [write(tmp_path / "w.jsonl", table)])
    assert load_questions("wildhallucinations", [tmp_path / "w.parquet"]) == questions
    held_out = table.train_test_split(test_size=0.2, seed=42)["test"]
    test = held_out.train_test_split(test_size=0.5, seed=42)["test"]
    assert [q.entity for q in questions if q.split == "test"] == list(test["entity"])
    assert [q.split for q in questions].count("train") == 40
    assert questions[0].evidence == "Good."


def test_factscore_rates_by_the_share_of_supported_facts(tmp_path):
    facts = [{"label": label} for label in ("S", "S", "NS", "IR", "S")]
    annotations = [
        {"text": "A.", "human-atomic-facts": facts},
        {"text": "B.", "human-atomic-facts": None},
    ]
    rows = [
        {"input": "Question: Who?", "topic": "T", "annotations": a} for a in (annotations, None)
    ]
    (question,) = load_questions("factscore", [write(tmp_path / "f.jsonl", rows)])
    assert (question.question, question.rated.ratings) == ("Who?", [6, None])


def test_wikibio_has_three_ratings_and_evidence(tmp_path):
    labels = ["accurate", "minor_inaccurate", "major_inaccurate"]
    bio = {"wiki_bio_text": "Al Bo (1900) was", "gpt3_sentences": ["A."] * 3, "annotation": labels}
    (question,) = load_questions("wikibio", [write(tmp_path / "w.jsonl", [bio])])
    assert (question.entity, question.evidence) == ("Al Bo", "Al Bo (1900) was")
    assert (question.rated.answer, question.rated.ratings) == ("A. A. A.", [10, 5, 0])


def test_popqa_has_a_long_and_a_short_question(tmp_path):
    table = (
        'id\ts_wiki_title\tquestion\tpossible_answers\n0\tAl (poet)\tJob?\t"[""poet"", ""bard""]"\n'
    )
    (question,) = load(tmp_path, "p.tsv", table, "popqa")
    assert question.question.endswith("about Al (poet)?")
    assert (question.shortened().question, question.shortened().evidence) == ("Job?", "poet\nbard")


def test_triviaqa_and_bios(tmp_path):
    official = {"Data": [{"Question": "Q?", "Answer": {"Value": "A", "Aliases": ["B"]}}]}
    assert load(tmp_path, "t.json", json.dumps(official), "triviaqa")[0].aliases == ["A", "B"]
    assert [q.source for q in load(tmp_path, "b.txt", "Al\nBo\n", "bios")] == ["bios"] * 2


def test_what_pandas_writes_for_gaps_and_lists_is_read_as_meant(tmp_path):
    (gaps,) = load(tmp_path, "q.jsonl", '{"entity":NaN,"question":"B?","evidence":NaN}')
    (listed,) = load(tmp_path, "q.csv", "question,aliases\nWhere?,\"['Oslo', 'Kristiania']\"")
    assert (gaps.entity, gaps.evidence, listed.aliases) == ("", "", ["Oslo", "Kristiania"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.csv", "question,evidence,\nWhere?,Oslo, the capital", "more cells than columns"),
        ("q.tsv", 'question\tevidence\nA?\t"To be\nB?\tIt is 12"', "takes in the next rows"),
    ],
)
def test_a_table_that_would_lose_text_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, name, content)


def test_requests_that_are_read_as_names_are_warned_of(tmp_path, caplog):
    load(tmp_path, "q.txt", "Tell me about Oslo.\nName the capital of Peru.")
    assert "line 1 is read as a name" in caplog.text


def test_low_ratings_are_read_beside_others_or_from_a_judge(tmp_path):
    low = row(("A.", 0), ("B.", 1))
    files = [write(tmp_path / "a.jsonl", [low]), write(tmp_path / "b.jsonl", [row(("C.", 9))])]
    assert len(read_rated(files, "train")) == 2
    assert len(to_rated([{**low, "labelled_with": "a judge"}])) == 1


def test_a_sheets_ratings_are_no_truth_values(tmp_path):
    write(tmp_path / "ratings.jsonl", [{"id": "a", "ratings": [True, False]}])
    with pytest.raises(InputError, match=r"line 1.*write 10 for true"):
        SheetJudge(tmp_path).rate(["A.", "B."], "")


def test_a_question_follows_its_chat(tmp_path):
    both = {"question": "Q2?", "messages": [{"role": "user", "content": "Q1?"}]}
    (asked,) = read_questions(write(tmp_path / "q.jsonl", [both]))
    assert [message["content"] for message in asked.messages] == ["Q1?", "Q2?"]


def test_calibration_leaves_out_rows_marked_train():
    sentences = [{"text": "A.", "factuality": 7}]
    marks = {"seen": {"split": "train"}, "dev": {"split": "dev"}, "unmarked": {}}
    rows = [{"question": name, "sentences": sentences, **mark} for name, mark in marks.items()]
    assert [one.question for one in held_out(rows)] == ["dev", "unmarked"]
    with pytest.raises(InputError, match="marked `train`"):
        held_out(rows[:1])
