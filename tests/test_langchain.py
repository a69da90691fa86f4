import operator
from functools import reduce

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from langchain_lovec import ChatLoVeC, ConfidenceFilter, StatementParser
from lovec import InputError, RetrievalError, Statement
from tests.fakes import FIRST, LAST, PASSAGE, QUESTION, RIGHT, WRONG, learns_from_passage


class TestStandardUnit(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        return ChatLoVeC


class TestStandardIntegration(ChatModelIntegrationTests):
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def real_model(cls, lm):
        cls.lm = lm

    @property
    def chat_model_class(self):
        return ChatLoVeC

    @property
    def chat_model_params(self):
        return {"lm": self.lm, "max_tokens": 8}


class Fixed(BaseRetriever):
    text: str = PASSAGE

    def _get_relevant_documents(self, query):
        if not self.text:
            raise OSError("index is down")
        return [Document(self.text, id="ada", metadata={"title": "Ada", "rank": 0.5})]


class Runs(BaseCallbackHandler):
    def __init__(self):
        self.retrievals = []

    def on_retriever_start(self, serialized, query, **kwargs):
        self.retrievals.append(query)


@pytest.fixture
def plain(scripted):
    return ChatLoVeC(lm=scripted(learns_from_passage))


@pytest.fixture
def chat(scripted):
    return ChatLoVeC(lm=scripted(learns_from_passage), retriever=Fixed(), threshold=0.6)


def essence(message):
    return (
        message.content,
        message.response_metadata,
        message.usage_metadata,
        message.content_blocks,
    )


def test_without_a_retriever_it_only_scores(plain):
    message = plain.invoke(QUESTION)
    assert message.content == f"{FIRST} {WRONG} {LAST}"
    assert [s["confidence"] for s in message.response_metadata["statements"]] == [0.9, 0.2, 0.8]


def test_scores_and_sources_are_in_metadata_and_annotations(chat):
    message = chat.invoke(QUESTION)
    assert [source["id"] for source in message.response_metadata["sources"]] == ["ada"]
    (block,) = message.content_blocks
    scores = [a["value"]["confidence"] for a in block["annotations"] if "value" in a]
    citation = next(a for a in block["annotations"] if a["type"] == "citation")
    assert scores == [0.9, 1.0, 0.8]
    assert message.text[citation["start_index"] : citation["end_index"]] == RIGHT
    assert (citation["title"], citation["cited_text"]) == ("Ada", PASSAGE)


async def test_every_way_of_calling_gives_the_same_message(chat):
    expected = essence(chat.invoke(QUESTION))
    others = [
        reduce(operator.add, chat.stream(QUESTION)),
        reduce(operator.add, [chunk async for chunk in chat.astream(QUESTION)]),
        await chat.ainvoke(QUESTION),
        *chat.batch([QUESTION] * 2),
        *await chat.abatch([QUESTION] * 2),
    ]
    assert [essence(message) for message in others] == [expected] * 7


def test_content_blocks_and_v3_events_keep_the_scores(chat):
    blocks = chat.model_copy(update={"output_version": "v1"})
    expected = chat.invoke(QUESTION)
    for message in (
        blocks.invoke(QUESTION),
        reduce(operator.add, blocks.stream(QUESTION)),
        chat.stream_events(QUESTION, version="v3").output,
    ):
        (block,) = message.content
        assert block["text"] == expected.text
        assert block["annotations"] == expected.content_blocks[0]["annotations"]
        assert message.response_metadata["statements"] == expected.response_metadata["statements"]


@pytest.mark.parametrize("in_chain", [False, True])
async def test_callbacks_see_each_retriever_run_once(chat, in_chain):
    runnable = chat | StrOutputParser() if in_chain else chat
    runs = Runs()
    config = {"callbacks": [runs]}
    runnable.invoke(QUESTION, config)
    list(runnable.stream(QUESTION, config))
    await runnable.ainvoke(QUESTION, config)
    _ = [chunk async for chunk in runnable.astream(QUESTION, config)]
    assert len(runs.retrievals) == 4
    events = [event["event"] async for event in runnable.astream_events(QUESTION)]
    assert events.count("on_retriever_end") == 1


def test_stop_words_and_options_of_a_call(chat):
    assert chat.invoke(QUESTION, stop=[" born"]).content == f"{FIRST} She was"
    assert WRONG in chat.bind(threshold=0.1).invoke(QUESTION).content
    assert chat.invoke(QUESTION, max_tokens=2).response_metadata["finish_reason"] == "length"


def test_parser_and_filter_chain_in_either_order(plain):
    chain = ChatPromptTemplate([("system", "Be brief."), ("user", "{q}")]) | plain
    question, keep = {"q": QUESTION}, ConfidenceFilter(0.7)
    statements = (chain | StatementParser()).invoke(question)
    assert [type(statement) for statement in statements] == [Statement] * 3
    assert list((chain | StatementParser()).stream(question)) == [statements]
    assert (chain | keep | StatementParser()).invoke(question) == statements.filter(0.7)
    assert (chain | StatementParser() | keep).invoke(question) == statements.filter(0.7)
    assert "".join((chain | keep | StrOutputParser()).stream(question)) == f"{FIRST} {LAST}"


def test_filtering_everything_leaves_no_text(plain):
    assert (plain | ConfidenceFilter(1) | StrOutputParser()).invoke(QUESTION) == ""


def test_the_cache_never_gives_another_retrievers_answer(plain):
    chat = ChatLoVeC(lm=plain.lm, retriever=Fixed(), cache=InMemoryCache())
    assert RIGHT in chat.invoke(QUESTION).content
    chat.retriever.text = "No."
    assert WRONG in chat.invoke(QUESTION).content


def test_none_means_the_default_and_one_stop_word_needs_no_list(plain):
    chat = ChatLoVeC(lm=plain.lm, max_tokens=None, temperature=None, stop=" born")
    assert chat.invoke(QUESTION).content == f"{FIRST} She was"


def test_errors_name_their_cause(plain):
    with pytest.raises(ValueError, match="from 0 to 1"):
        ChatLoVeC(threshold=7)
    with pytest.raises(InputError, match="treshold"):
        plain.invoke(QUESTION, treshold=0.5)
    with pytest.raises(InputError, match="only text"):
        plain.invoke(
            [HumanMessage([{"type": "image", "base64": "AA==", "mime_type": "image/png"}])]
        )
    with pytest.raises(InputError, match="no scored statements"):
        ConfidenceFilter(0.5).invoke(AIMessage("Unscored."))
    with pytest.raises(RetrievalError, match="index is down") as caught:
        ChatLoVeC(lm=plain.lm, retriever=Fixed(text="")).invoke(QUESTION)
    assert caught.value.partial.text == FIRST
