"""What the LangChain and LlamaIndex classes share: scorers, grounding, copies and stored forms."""

import copy
import pickle
import threading

import numpy as np
import pytest
from langchain_core.runnables import ConfigurableField

from langchain_lovec import ChatLoVeC, ConfidenceCheck, StatementParser
from llama_index_lovec import LoVeCEvaluator, LoVeCLLM, LoVeCQueryEngine, answer_of
from lovec import ConfidenceLM, InputError, Passage
from lovec.frameworks.options import FrameworkOptions
from lovec.types.decoding import Decoding
from tests.fakes import FIRST, LAST, PASSAGE, QUESTION, RIGHT, learns_from_passage, tagged

CLASSES = [ChatLoVeC, LoVeCLLM, LoVeCQueryEngine]


def ask(thing):
    if isinstance(thing, ChatLoVeC):
        return (thing | StatementParser()).invoke(QUESTION)
    return answer_of(
        thing.complete(QUESTION) if isinstance(thing, LoVeCLLM) else thing.query(QUESTION)
    )


def scores(thing):
    return [statement.confidence for statement in ask(thing)]


def fields(thing):
    return getattr(thing, "options", thing)


def search(query):
    return [Passage(PASSAGE, metadata={"source": "ada.md", "rank": np.float32(0.5)})]


class Locked:
    """A retriever and a scorer that can be neither copied nor pickled."""

    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, query):
        return search(query)

    def score(self, claim):
        return 0.75


@pytest.fixture
def model(scripted):
    return scripted(learns_from_passage)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_scorer_takes_the_place_of_the_tags_and_leaves_lm_alone(kind, model):
    assert scores(kind(lm=model, scorer=lambda claim: 0.25)) == [0.25] * 3
    assert scores(kind(lm=model, scorer="tags")) == scores(kind(lm=model)) == [0.9, 0.2, 0.8]


def test_a_model_by_name_is_loaded_once_for_each_kind_of_scorer(model, monkeypatch, tmp_path):
    loads = []
    monkeypatch.setattr("lovec.frameworks.options._by_name", {})
    monkeypatch.setattr(
        ConfidenceLM, "from_pretrained", lambda name, scorer: loads.append((name, scorer)) or model
    )
    first = Locked()
    for kind in CLASSES:
        ask(kind(model="writer", scorer=tmp_path))
        assert (
            scores(kind(model="writer", scorer=first if kind is ChatLoVeC else Locked()))
            == [0.75] * 3
        )
    assert loads == [("writer", str(tmp_path)), ("writer", first)]


@pytest.mark.parametrize("kind", [*CLASSES, ConfidenceCheck, LoVeCEvaluator])
def test_a_model_that_has_the_scorer_already_is_used_as_it_is(kind, model):
    scorer, other = Locked(), Locked()
    scored = model.with_scorer(scorer)
    assert fields(kind(lm=scored, scorer=scorer)).load() is scored
    assert fields(kind(lm=scored, scorer=other)).load().scorer is other
    assert fields(kind(lm=model, model="a label", scorer="tags")).load() is model


@pytest.mark.parametrize("kind", CLASSES)
def test_grounded_answers_declines_and_hands_over(kind, model, scripted, verdicts):
    async def search_later(query):
        return search(query)

    for retriever in (search, search_later):
        answer = ask(kind(lm=model, retriever=retriever, grounded=True))
        assert (answer.text, answer.declined) == (f"{FIRST} {RIGHT} {LAST}", False)
        assert answer[1].evidence.passage.metadata == {"source": "ada.md", "rank": 0.5}
    verdicts["answers"], strict = 0, {"lm": model, "retriever": search, "grounded": True}
    answer = ask(kind(**strict, decline_message="Ask a person."))
    assert (answer.text, answer.declined) == ("Ask a person.", True)
    answer = ask(kind(**strict, fallback=scripted(tagged((LAST, 7)))))
    assert (answer.text, answer.declined, answer.handed_over) == (LAST, False, True)


@pytest.mark.parametrize("kind", CLASSES)
def test_what_cannot_search_is_refused(kind):
    with pytest.raises(InputError, match="function of a query, not list"):
        kind(retriever=[PASSAGE])


def test_the_decoding_fields_are_those_of_decoding(model):
    assert FrameworkOptions().decoding == dict.fromkeys(Decoding.model_fields)
    assert ChatLoVeC(stop="x").stop == ["x"]
    assert ChatLoVeC(max_new_tokens=7).max_tokens == LoVeCLLM(max_tokens=7).max_tokens == 7
    for name, bad in {
        "max_tokens": 0,
        "temperature": float("nan"),
        "seed": -1,
        "stop": [""],
    }.items():
        with pytest.raises(InputError, match=name):
            ChatLoVeC(**{name: bad})
    chat = ChatLoVeC(lm=model).configurable_fields(max_tokens=ConfigurableField("most"))
    assert chat.invoke(QUESTION, {"configurable": {"most": 2}}).text == "She was"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("kind", CLASSES)
def test_a_copy_shares_the_model_the_scorer_and_the_retriever(kind, duplicate, model):
    given = {"lm": model, "scorer": Locked(), "retriever": Locked(), "fallback": model}
    original = kind(**given, grounded=True)
    for thing in (duplicate(original), original):
        assert all(getattr(fields(thing), name) is value for name, value in given.items())
        assert scores(thing) == [0.75] * 3


@pytest.mark.parametrize("name", ["lm", "scorer", "retriever", "fallback"])
@pytest.mark.parametrize("kind", CLASSES)
def test_what_cannot_be_pickled_is_named_and_kept(kind, name, model):
    value = model if name in ("lm", "fallback") else Locked()
    original = kind(**{name: value})
    with pytest.raises(InputError, match=f"because of its `{name}`"):
        pickle.dumps(original)
    assert getattr(fields(original), name) is value


@pytest.mark.parametrize("kind", CLASSES)
def test_names_and_functions_survive_pickling(kind):
    given = {"model": "runs/mine", "scorer": "evidence", "retriever": search, "max_tokens": 9}
    loaded = fields(pickle.loads(pickle.dumps(kind(**given))))
    assert {name: getattr(loaded, name) for name in given} == given


def test_a_dict_never_stands_for_another_model(model):
    named = LoVeCLLM(model="runs/mine", scorer="evidence", context=[PASSAGE], stop="x")
    assert LoVeCLLM.from_json(named.to_json()).to_dict() == named.to_dict()
    given = {"lm": model, "scorer": Locked(), "retriever": search}
    stored = LoVeCLLM(**given).to_json()
    with pytest.raises(InputError, match="Pass lm=, scorer=, retriever="):
        LoVeCLLM.from_json(stored)
    assert scores(LoVeCLLM.from_json(stored, **given)) == [0.75] * 3
    with pytest.raises(InputError, match="Pass lm="):
        ChatLoVeC(**ChatLoVeC(lm=model).model_dump())


def test_a_dict_of_the_first_release_opens():
    stored = {"class_name": "LoVeCLLM", "model": None, "max_tokens": 9, "seed": None, "stop": None}
    assert LoVeCLLM.from_dict(stored).max_tokens == 9
