"""The frameworks' documents and nodes as passages, in the core API."""

import json

import numpy as np
import pytest
from langchain_core.documents import Document
from llama_index.core import Document as IndexDocument
from llama_index.core.schema import NodeWithScore, TextNode

from lovec import AdaptiveRAG, InputError, Passage
from lovec.types.passage import to_passages
from tests.fakes import PASSAGE, QUESTION, RIGHT, learns_from_passage

FIELDS = {"metadata": {"source": "ada.md"}}
DOCUMENT = Document(PASSAGE, id="ada", **FIELDS)
NODE = TextNode(text=PASSAGE, id_="ada", **FIELDS)


@pytest.mark.parametrize(
    ("item", "score"),
    [
        (DOCUMENT, None),
        ((DOCUMENT, np.float32(0.5)), 0.5),
        (NODE, None),
        (NodeWithScore(node=NODE, score=0.5), 0.5),
        (IndexDocument(text=PASSAGE, id_="ada", **FIELDS), None),
    ],
)
def test_documents_and_nodes_serve_as_context_and_as_search_results(scripted, item, score):
    lm, expected = scripted(learns_from_passage), Passage(PASSAGE, id="ada", score=score, **FIELDS)
    assert to_passages(item) == to_passages(iter([item, item])) == (expected,)
    for answer in (
        lm.generate(QUESTION, context=[item]),
        AdaptiveRAG(lm, lambda query: [item]).generate(QUESTION),
    ):
        assert (answer[1].text, answer[1].evidence.passage) == (RIGHT, expected)


def test_numpy_metadata_is_stored_as_numbers_and_lists(scripted):
    metadata = {"rank": np.float32(0.5), "page": np.int64(3), "vector": np.zeros(2), 7: np.True_}
    answer = scripted(learns_from_passage).generate(
        QUESTION, context=[Document(PASSAGE, metadata=metadata)]
    )
    stored = json.loads(answer.to_json())["statements"][0]["sources"][0]["metadata"]
    assert stored == {"rank": 0.5, "page": 3, "vector": [0.0, 0.0], "7": True}


@pytest.mark.parametrize(
    ("context", "kind"), [([{"a": 1}], "dict"), (b"text", "bytes"), (3, "int")]
)
def test_what_is_no_text_is_refused_by_its_type(context, kind):
    with pytest.raises(InputError, match=f"not {kind}"):
        to_passages(context)
