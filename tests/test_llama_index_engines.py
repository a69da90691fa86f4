"""`LoVeCLLM` inside LlamaIndex's own engines, and the evaluator."""

import asyncio
import copy
import re

import pytest
from llama_index.core import PromptTemplate, SummaryIndex
from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.schema import TextNode

from llama_index_lovec import LoVeCEvaluator, LoVeCLLM, LoVeCQueryEngine, answer_of
from lovec import InputError, LovecError
from tests.fakes import FIRST, LAST, PASSAGE, QUESTION, RIGHT, WRONG, learns_from_passage, tagged

TEXT = f"{FIRST} {RIGHT} {LAST}"
ADA = TextNode(text=PASSAGE, id_="ada")
INDEX = SummaryIndex([TextNode(text="Otters hold hands.", id_="otters"), ADA])


class Supported:
    """Sure of a sentence whose last word is in a passage."""

    needs_passages = True

    def score(self, claim):
        word = claim.text.split()[-1].strip(".")
        return 0.95 if any(word in passage.text for passage in claim.passages) else 0.05


@pytest.fixture
def model(scripted):
    return scripted(learns_from_passage)


@pytest.fixture
def llm(model):
    return LoVeCLLM(lm=model, scorer=Supported())


def assert_scored(response):
    answer = answer_of(response)
    assert answer.text == TEXT
    assert [statement.confidence for statement in answer] == [0.05, 0.95, 0.05]
    assert (answer[1].evidence.passage.id, answer[1].evidence.quote) == ("ada", PASSAGE)


@pytest.mark.parametrize("mode", ["compact", "refine", "tree_summarize", "simple_summarize"])
async def test_a_query_engine_scores_against_its_nodes(llm, mode):
    engine = INDEX.as_query_engine(llm=llm, response_mode=mode)
    streaming = INDEX.as_query_engine(llm=llm, response_mode=mode, streaming=True)
    responses = [engine.query(QUESTION), await engine.aquery(QUESTION)]
    responses += [streaming.query(QUESTION).get_response()]
    responses += [await (await streaming.aquery(QUESTION)).get_response()]
    for response in responses:
        assert (response.response, list(response.metadata)) == (TEXT, ["otters", "ada"])
        assert_scored(response)
    assert_scored(copy.deepcopy(responses[0]))


def test_each_streamed_sentence_comes_with_its_score(llm):
    response = INDEX.as_query_engine(llm=llm, streaming=True).query(QUESTION)
    seen = [(d.strip(), answer_of(response)[-1].confidence) for d in response.response_gen if d]
    assert seen == [(FIRST, 0.05), (RIGHT, 0.95), (LAST, 0.05)]


def test_accumulated_answers_are_each_scored_against_their_node(llm):
    answer = answer_of(INDEX.as_query_engine(llm=llm, response_mode="accumulate").query(QUESTION))
    assert [(s.text, s.confidence) for s in answer[1::3]] == [(WRONG, 0.05), (RIGHT, 0.95)]


@pytest.mark.parametrize("mode", ["best", "context", "condense_question"])
async def test_a_chat_engine_scores_every_turn(llm, mode):
    engine = INDEX.as_chat_engine(llm=llm, chat_mode=mode)
    responses = [engine.chat(QUESTION), await engine.achat("And then?")]
    responses.append(engine.stream_chat("And then?"))
    assert "".join(responses[-1].response_gen) == TEXT
    responses.append(await engine.astream_chat("And then?"))
    assert "".join([delta async for delta in responses[-1].async_response_gen()]) == TEXT
    for response in responses:
        assert_scored(response)


def test_a_simple_chat_has_scores_too(model):
    engine = INDEX.as_chat_engine(llm=LoVeCLLM(lm=model), chat_mode="simple")
    responses = [engine.chat(QUESTION), engine.stream_chat(QUESTION)]
    list(responses[1].response_gen)
    assert [[s.confidence for s in answer_of(r)] for r in responses] == [[0.9, 0.2, 0.8]] * 2


def test_an_answer_may_be_declined_but_not_a_reworded_question(model, verdicts):
    verdicts["answers"] = 0
    llm = LoVeCLLM(lm=model, scorer=Supported(), grounded=True, decline_message="No idea.")
    engine = INDEX.as_chat_engine(llm=llm)
    engine.chat(QUESTION)
    response = engine.chat("And then?")
    assert (response.response, answer_of(response).declined) == ("No idea.", True)
    assert response.sources[0].raw_input["message"] == f"{FIRST} {WRONG} {LAST}"
    assert llm.predict(PromptTemplate("Rank {this}."), this="these") == f"{FIRST} {WRONG} {LAST}"


def test_the_users_template_is_kept_and_each_node_is_shown_once(model):
    template = PromptTemplate("Speak like a pirate. {context_str} {query_str}")
    llm = LoVeCLLM(lm=model, system_prompt="Be brief.")
    INDEX.as_query_engine(llm=llm, text_qa_template=template).query(QUESTION)
    prompt = model.backend.seen[0]
    assert [prompt.count(text) for text in ("Be brief.", "like a pirate", PASSAGE)] == [1, 1, 1]


async def test_queries_at_the_same_time_keep_their_own_nodes(llm):
    names = [f"node {i}" for i in range(4)]
    indexes = [SummaryIndex([TextNode(text=PASSAGE, id_=name)]) for name in names]
    responses = await asyncio.gather(
        *(i.as_query_engine(llm=llm).aquery(QUESTION) for i in indexes)
    )
    assert [answer_of(response)[1].evidence.passage.id for response in responses] == names


@pytest.mark.parametrize("mode", ["tree_summarize", "compact"])
def test_long_context_fits_the_window_and_evidence_still_names_its_node(scripted, mode):
    def script(prompt):
        return tagged((RIGHT, 9) if "London" in prompt else ("Numbers are listed.", 9))

    lm = scripted(script, context_window=1024)
    rows = [" ".join(f"{n}{i:09}" for i in range(60)) for n in range(1, 5)]
    index = SummaryIndex([ADA, *(TextNode(text=text) for text in rows)])
    llm = LoVeCLLM(lm=lm, scorer=Supported(), max_tokens=32)
    (statement,) = answer_of(index.as_query_engine(llm=llm, response_mode=mode).query(QUESTION))
    assert (statement.text, statement.confidence) == (RIGHT, 0.95)
    assert (statement.evidence.passage.id, statement.evidence.quote) == ("ada", PASSAGE)
    assert set(" ".join(rows).split()) <= set(re.findall(r"\d+", " ".join(lm.backend.seen)))


def test_a_tree_of_refusals_ends_in_a_decline(scripted):
    lm = scripted(tagged(("I don't know.", 9)), context_window=1024)
    index = SummaryIndex([TextNode(text=f"Row {n}. " + "1234567 " * 90) for n in range(2)])
    llm = LoVeCLLM(lm=lm, scorer=Supported(), grounded=True, max_tokens=32)
    response = index.as_query_engine(llm=llm, response_mode="tree_summarize").query(QUESTION)
    assert answer_of(response).declined


def test_bad_input_is_not_taken_for_an_empty_response(llm):
    with pytest.raises(LovecError, match="prompt is empty"):
        INDEX.as_query_engine(llm=llm).query(" ")


def test_another_models_response_is_left_alone():
    response = INDEX.as_query_engine(llm=MockLLM(max_tokens=2)).query(QUESTION)
    assert type(response.metadata) is dict
    with pytest.raises(InputError, match="LoVeCEvaluator"):
        answer_of(response)


def test_an_engines_own_calls_of_the_llm_are_not_taken_for_its_answer(llm, model):
    class Routing(CustomQueryEngine):
        """Asks the LLM for a route before it calls the inner engine, and for a verdict after."""

        inner: object

        def custom_query(self, query):
            LoVeCLLM(lm=model).complete("Which engine?")
            response = self.inner.query(query)
            if response.source_nodes:
                LoVeCLLM(lm=model).complete("Is it good?")
            return response

    class Canned(CustomQueryEngine):
        def custom_query(self, query):
            return "No model wrote this."

    assert_scored(Routing(inner=INDEX.as_query_engine(llm=llm)).query(QUESTION))
    with pytest.raises(InputError, match="has no scores"):
        answer_of(Routing(inner=Canned()).query(QUESTION))


def test_nodes_serve_as_context_and_a_functions_passages_become_nodes(llm, model):
    assert_scored(llm.complete(QUESTION, context=[ADA]))
    response = LoVeCQueryEngine(lm=model, retriever=lambda query: [ADA]).query(QUESTION)
    assert [(node.node_id, node.text) for node in response.source_nodes] == [("ada", PASSAGE)]


def test_a_nodes_metadata_is_shown_once_and_its_hidden_keys_never(model):
    metadata = {"edition": "the ninth", "salary": "a secret"}
    node = TextNode(text=PASSAGE, metadata=metadata, excluded_llm_metadata_keys=["salary"])
    SummaryIndex([node]).as_query_engine(llm=LoVeCLLM(lm=model)).query(QUESTION)
    assert [model.backend.seen[0].count(value) for value in metadata.values()] == [1, 0]
    (source,) = LoVeCQueryEngine(model, lambda query: [node]).query(QUESTION).source_nodes
    assert source.node.excluded_llm_metadata_keys == ["salary"]


def test_earlier_thoughts_are_skipped(model):
    thought = ChatMessage(
        role="assistant", blocks=[ThinkingBlock(content="Hmm."), TextBlock(text="Hello.")]
    )
    LoVeCLLM(lm=model).chat([ChatMessage("Hi."), thought, ChatMessage(QUESTION)])
    assert "assistant\nHello.<" in model.backend.seen[0]


async def test_the_evaluator_scores_any_response_without_a_writer(model):
    evaluator, llm = LoVeCEvaluator(scorer=Supported()), LoVeCLLM(lm=model)
    engine, chat = INDEX.as_query_engine(llm=llm, streaming=True), INDEX.as_chat_engine(llm=llm)
    results = [
        evaluator.evaluate(QUESTION, TEXT, [ADA]),
        await evaluator.aevaluate(response=TEXT, contexts=[ADA]),
        evaluator.evaluate_response(QUESTION, engine.query(QUESTION)),
        evaluator.evaluate_response(QUESTION, chat.chat(QUESTION)),
        await evaluator.aevaluate_response(QUESTION, chat.stream_chat(QUESTION)),
        await evaluator.aevaluate_response(QUESTION, await engine.aquery(QUESTION)),
        await evaluator.aevaluate_response(QUESTION, await chat.astream_chat(QUESTION)),
    ]
    for result in results:
        assert (result.response, result.score, result.passing) == (TEXT, 0.05, False)
        assert result.feedback == f"0.05  {FIRST}\n0.05  {LAST}"
        assert result.statements[1]["evidence"]["passage"]["id"] == "ada"
    assert evaluator.evaluate(QUESTION, RIGHT, [PASSAGE]).passing
    for text, contexts in [("", [PASSAGE]), (RIGHT, [])]:
        result = evaluator.evaluate(QUESTION, text, contexts)
        assert (result.invalid_result, result.passing) == (True, None)


def test_the_evaluator_fails_a_refusal_that_holds_a_false_claim():
    evaluator, question = LoVeCEvaluator(scorer="evidence"), "How much is the deposit?"
    passages = ["The deposit is £150."]
    hedged = "I don't have the full list, but the deposit is £{}."
    assert evaluator.evaluate(question, hedged.format(600), passages).passing is False
    refusal = evaluator.evaluate(question, "I don't know.", passages)
    assert (refusal.passing, refusal.score) == (True, None)
