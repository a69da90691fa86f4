import operator
from functools import reduce
from types import SimpleNamespace

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from langchain_lovec import ChatLoVeC, ConfidenceCheck, ConfidenceFilter, StatementParser
from lovec import Calibrator, InputError, RetrievalError, Score, Span, Statement
from tests.fakes import FIRST, LAST, PASSAGE, QUESTION, RIGHT, WRONG, learns_from_passage

pytestmark = pytest.mark.filterwarnings("ignore:A model in this process has no use for")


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


ADA = Document(PASSAGE, id="ada", metadata={"source": "ada.md"})


def doubts_rome(claim):
    at = claim.text.find("Rome")
    return Score(0.1, [Span(at, at + 4, 0.05)]) if at >= 0 else 0.9


async def test_context_takes_documents_in_every_call(plain):
    messages = [
        plain.invoke(QUESTION, context=[ADA]),
        plain.bind(context=ADA).invoke(QUESTION),
        await plain.ainvoke(QUESTION, context=iter([ADA])),
        reduce(operator.add, plain.stream(QUESTION, context=[ADA])),
    ]
    quotes = [message.response_metadata["statements"][1]["evidence"] for message in messages]
    assert [(q["quote"], q["passage"]["id"]) for q in quotes] == [(PASSAGE, "ada")] * 4


def test_annotations_have_spans_evidence_and_kind(plain):
    message = plain.invoke(
        QUESTION, scorer=doubts_rome, context=[Document("She was born in Paris.", id="a")]
    )
    value = [a["value"] for a in message.content_blocks[0]["annotations"] if "value" in a][1]
    (span,) = value["spans"]
    assert message.text[span["start_index"] : span["end_index"]] == "Rome"
    assert (value["kind"], value["evidence"]) == (
        "claim",
        {"quote": "She was born in Paris.", "id": "a", "name": "a"},
    )


def test_each_chunk_has_its_score_and_they_survive_merging(chat):
    *chunks, last = chat.stream(QUESTION)
    scored = [(c.text.strip(), c.additional_kwargs["statements"][0]["confidence"]) for c in chunks]
    assert scored == [(FIRST, 0.9), (RIGHT, 1.0), (LAST, 0.8)]
    for message in (
        reduce(operator.add, [*chunks, last]),
        chat.stream_events(QUESTION, version="v3").output,
        chat.invoke(QUESTION),
    ):
        assert message.additional_kwargs["statements"] == last.response_metadata["statements"]


@pytest.mark.parametrize(
    "thought",
    [
        {"type": "reasoning", "reasoning": "Hmm."},
        {"type": "thinking", "thinking": "Hmm.", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
    ],
)
def test_earlier_thoughts_are_skipped(plain, thought):
    plain.invoke(["Hi.", AIMessage([thought, {"type": "text", "text": "Hello."}]), QUESTION])
    assert "assistant\nHello.<" in plain.lm.backend.seen[0]


def test_the_cache_key_follows_all_that_changes_an_answer(plain, scripted):
    lm, cache = plain.lm, InMemoryCache()
    chat = ChatLoVeC(lm=lm, cache=cache)

    def writes(chat=chat, **options):
        before = len(chat.lm.backend.seen)
        chat.invoke(QUESTION, **options)
        return len(chat.lm.backend.seen) > before

    scorer = SimpleNamespace(score=doubts_rome, fingerprint="1")
    grounded = {"grounded": True, "context": [ADA]}
    for options in (
        {},
        {"context": [ADA]},
        {"context": [Document(PASSAGE, id="another")]},
        {"scorer": scorer},
        grounded,
        {**grounded, "decline_message": "No."},
        {**grounded, "fallback": lm},
        {**grounded, "fallback": scripted(learns_from_passage)},
        {"chat": ChatLoVeC(lm=scripted(learns_from_passage), cache=cache)},
    ):
        assert [writes(**options), writes(**options)] == [True, False]
    scorer.fingerprint = "2"
    assert writes(scorer=scorer)
    calibrator = Calibrator.fit([(0.2, 0), (0.9, 0.6)] * 20, 1)
    lm.settings = lm.settings.model_copy(update={"calibrator": calibrator})
    assert [writes(), writes()] == [True, False]
    assert RIGHT in chat.invoke(QUESTION, context=iter([ADA])).text


async def test_a_chain_keeps_its_model_and_adds_a_check():
    text = f"{FIRST}\n\n{WRONG}"
    writer = ChatPromptTemplate(["{context} {question}"]) | FakeListChatModel(responses=[text])
    chain = RunnablePassthrough.assign(answer=writer) | ConfidenceCheck(scorer=doubts_rome)
    given = {"question": QUESTION, "context": [ADA]}
    messages = [chain.invoke(given), await chain.ainvoke(given), *chain.stream(given)]
    messages += [message async for message in chain.astream(given)]
    for message in messages:
        answer = StatementParser().invoke(message)
        assert (message.text, [s.confidence for s in answer]) == (text, [0.9, 0.1])
        assert answer[1].evidence.passage.name == "ada.md"
    assert (chain | ConfidenceFilter(0.5)).invoke(given).text == FIRST


async def test_a_check_finds_its_passages_in_tool_results_or_by_searching():
    call = AIMessage("", tool_calls=[{"name": "wiki", "args": {}, "id": "1"}])
    chat = [HumanMessage(QUESTION), call, ToolMessage(PASSAGE, tool_call_id="1"), AIMessage(WRONG)]
    check = ConfidenceCheck(scorer=doubts_rome)
    messages = [check.invoke(chat), check.invoke({"messages": chat})]
    for retriever in (Fixed(), lambda query: [ADA]):
        searching = ConfidenceCheck(scorer=doubts_rome, retriever=retriever)
        given = {"input": QUESTION, "output": WRONG}
        messages += [searching.invoke(given), await searching.ainvoke(given)]
    assert [m.response_metadata["statements"][0]["evidence"]["quote"] for m in messages] == [
        PASSAGE
    ] * 6
    assert (check | ConfidenceFilter(0.5)).invoke(chat[:2]).tool_calls == call.tool_calls
    with pytest.raises(InputError, match=r"`question` and `answer`.* It got AIMessage"):
        check.invoke(AIMessage(WRONG))
