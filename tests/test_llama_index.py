import threading

import pytest
from llama_index.core import Document, Settings, SummaryIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from llama_index_lovec import LoVeCLLM, LoVeCQueryEngine
from lovec import RetrievalError
from tests.fakes import FIRST, LAST, PASSAGE, QUESTION, RIGHT, WRONG, learns_from_passage

TEXT = f"{FIRST} {RIGHT} {LAST}"
NODE = NodeWithScore(node=TextNode(text=PASSAGE, id_="ada", metadata={"page": 1}), score=0.5)


class Fixed(BaseRetriever):
    def __init__(self, error=None):
        super().__init__()
        self.error, self.threads = error, []

    def _retrieve(self, query_bundle):
        self.threads.append(threading.get_ident())
        if self.error:
            raise self.error
        return [NODE]


@pytest.fixture
def model(scripted):
    return scripted(learns_from_passage)


def scores(extras):
    return [statement["confidence"] for statement in extras["statements"]]


def test_without_a_retriever_it_only_scores(model):
    response = LoVeCLLM(lm=model).complete(QUESTION)
    assert response.text == f"{FIRST} {WRONG} {LAST}"
    assert scores(response.additional_kwargs) == [0.9, 0.2, 0.8]


async def test_all_eight_methods_agree(model):
    llm = LoVeCLLM(lm=model, retriever=Fixed(), threshold=0.6)
    chat = [ChatMessage(role="user", content=QUESTION)]
    streams = [
        list(llm.stream_complete(QUESTION)),
        list(llm.stream_chat(chat)),
        [response async for response in await llm.astream_complete(QUESTION)],
        [response async for response in await llm.astream_chat(chat)],
    ]
    whole = [llm.complete(QUESTION), llm.chat(chat), await llm.acomplete(QUESTION)]
    whole += [await llm.achat(chat), *(stream[-1] for stream in streams)]
    assert [str(response).removeprefix("assistant: ") for response in whole] == [TEXT] * 8
    assert [r.additional_kwargs for r in whole] == [whole[0].additional_kwargs] * 8
    assert ["".join(response.delta for response in stream) for stream in streams] == [TEXT] * 4
    assert scores(streams[0][0].additional_kwargs) == [0.9]


def test_chat_keeps_its_turns(model):
    turns = [("system", "Be brief."), ("user", "Hi."), ("assistant", "Hello."), ("user", QUESTION)]
    LoVeCLLM(lm=model).chat([ChatMessage(role=role, content=text) for role, text in turns])
    assert all(f"<|im_start|>{role}\n{text}" in model.backend.seen[0] for role, text in turns)


async def test_a_blocking_retriever_stays_off_the_event_loop(model):
    retriever = Fixed()
    await LoVeCLLM(lm=model, retriever=retriever).acomplete(QUESTION)
    (thread,) = retriever.threads
    assert thread != threading.get_ident()


def test_it_serves_as_the_default_llm(model, monkeypatch):
    monkeypatch.setattr(Settings, "_llm", None)
    Settings.llm = LoVeCLLM(lm=model)
    engine = SummaryIndex.from_documents([Document(text=PASSAGE)]).as_query_engine()
    assert str(engine.query(QUESTION)) == TEXT


async def test_the_engine_gives_source_nodes_and_scores_in_every_mode(model):
    engine = LoVeCQueryEngine(lm=model, retriever=Fixed(), threshold=0.6)
    streaming = LoVeCQueryEngine(lm=model, retriever=Fixed(), streaming=True)
    responses = [engine.query(QUESTION), await engine.aquery(QUESTION)]
    responses += [streaming.query(QUESTION), await streaming.aquery(QUESTION)]
    assert [response.source_nodes for response in responses[2:]] == [[], []]
    texts = [str(response) for response in responses[:2]]
    texts.append("".join(responses[2].response_gen))
    texts.append("".join([delta async for delta in responses[3].async_response_gen()]))
    assert texts == [TEXT] * 4
    assert [response.source_nodes for response in responses] == [[NODE]] * 4
    assert [scores(response.metadata) for response in responses] == [[0.9, 1.0, 0.8]] * 4


def test_a_sure_engine_does_not_retrieve(model):
    retriever = Fixed()
    response = LoVeCQueryEngine(lm=model, retriever=retriever, threshold=0.1).query(QUESTION)
    assert (response.source_nodes, retriever.threads) == ([], [])


def test_dropping_everything_leaves_no_text(model):
    engine = LoVeCQueryEngine(lm=model, threshold=1, drop_unsure=True)
    assert engine.query(QUESTION).response == ""


def test_errors_name_their_cause(model):
    with pytest.raises(ValueError, match="from 0 to 1"):
        LoVeCQueryEngine(lm=model, threshold=7)
    with pytest.raises(ValueError, match="treshold"):
        LoVeCQueryEngine(lm=model, treshold=0.5)
    with pytest.raises(RetrievalError, match="index is down") as caught:
        LoVeCLLM(lm=model, retriever=Fixed(OSError("index is down"))).complete(QUESTION)
    assert caught.value.partial.text == FIRST
