from datetime import date

from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

from lovec import Passage
from lovec.types.passage import to_passage, to_passages


def test_the_title_and_metadata_come_before_the_text():
    metadata = {
        "year": 2031,
        "title": "Fees\nand fines",
        "tags": ["a", "b"],
        "on": date(2031, 1, 2),
    }
    assert Passage("It is £5.", metadata=metadata).full_text == (
        "title: Fees and fines\nyear: 2031\ntags: a, b\non: 2031-01-02\nIt is £5."
    )
    assert Passage("It is £5.", id="fees", score=0.5).full_text == "It is £5."


def test_ids_folders_and_bookkeeping_are_not_shown():
    metadata = {
        "source": "/home/ann/contracts/marlowe.pdf",
        "file_path": r"C:\contracts\marlowe.pdf",
        "doc_id": 7,
        "chunkId": 8,
        "key": "0b0e5a52-73c1-4c0b-9d55-6a8f0e1f2a3b",
        "start_index": 120,
        "producer": "pdfTeX",
        "lovec_truncated": True,
        "window": "word " * 100,
        "layout": {"x": 1},
        "author": None,
        "paid": False,
    }
    passage = to_passage(Document("90 days.", metadata=metadata))
    assert passage.full_text == "source: marlowe.pdf\npaid: False\n90 days."


def test_a_heading_is_shown_once():
    metadata = {"source": "help/a.md", "title": "Billing", "heading": "Billing > Refunds"}
    passage = Passage("# Billing > Refunds\nIn 9 days.", metadata=metadata)
    assert passage.full_text == f"source: help/a.md\n{passage.text}"


def test_keys_that_llama_index_hides_stay_hidden_when_stored():
    metadata = {"year": 2031, "salary": 9}
    node = TextNode(text="Ann.", metadata=metadata, excluded_llm_metadata_keys=["salary"])
    for item in (node, NodeWithScore(node=node, score=1.0)):
        passage = Passage.model_validate_json(to_passage(item).model_dump_json())
        assert (passage.full_text, passage.metadata) == ("year: 2031\nAnn.", metadata)


def test_the_same_words_from_another_year_are_no_repeat():
    years = [Passage("It is £5.", metadata={"year": year}) for year in (2030, 2031, 2031)]
    assert to_passages(years) == tuple(years[:2])
