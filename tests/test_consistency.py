"""Scoring by the writer's other answers, and a server's default scorer."""

import threading

import pytest

from lovec import ConfidenceLM, InputError
from lovec.scorers import Claim
from lovec.scorers.baselines import make_baseline
from lovec.scorers.checker import Checker
from lovec.scorers.consistency import ConsistencyScorer

QUESTION = "Where was Ada Lovelace born?"
LONDON, ROME = "Ada Lovelace was born in London.", "Ada Lovelace was born in Rome."


def served(server, scorer, **options):
    return ConfidenceLM.from_server(server.url, "any", scorer=scorer, api="chat", **options)


@pytest.mark.parametrize("name", ["consistency", "auto"])
def test_a_sentence_passes_if_the_other_answers_agree(serve, name):
    server = serve([LONDON], owner="hosted")
    right, wrong = served(server, name).tag(QUESTION, [LONDON, ROME])
    assert right.confidence > 0.7 > 0.3 > wrong.confidence
    assert [body["temperature"] for body in server.bodies] == [1] * 4
    assert len({body["seed"] for body in server.bodies}) == 4
    assert "confidence" not in str(server.bodies)


@pytest.mark.parametrize(
    ("sentence", "passes"),
    [
        ("Marie Curie was born in Warsaw in 1867.", True),
        ("Marie Curie was born in Warsaw in 1869.", False),
        ("Marie Curie was born in Krakow in 1867.", False),
        ("She was a physicist who also played the violin.", False),
    ],
)
def test_a_wrong_or_invented_detail_fails_though_the_rest_agrees(scripted, sentence, passes):
    samples = [
        "Marie Curie was born in Warsaw in 1867. She won the Nobel Prize in Physics in 1903.",
        "Born in 1867 in Warsaw, Curie was a physicist. In 1903 she shared the physics Nobel.",
        "Marie Curie (1867-1934) was a Polish physicist from Warsaw.",
        "She was a scientist, born in Warsaw, Poland, on 7 November 1867.",
    ]
    claim = Claim(sentence, [{"role": "user", "content": "Who was Marie Curie?"}])
    score = ConsistencyScorer(scripted([]).model).compare(claim, samples)
    assert (score.confidence >= 0.7) == passes


def test_with_passages_a_server_is_asked_for_no_samples(serve):
    server = serve([ROME], owner="hosted")
    answer = served(server, "auto").generate(QUESTION, context=[LONDON])
    assert (answer.text, len(server.bodies)) == (ROME, 1)
    assert answer[0].confidence < 0.3


def test_the_samples_count_in_usage_even_with_one_connection(serve):
    server = serve([LONDON], owner="hosted")
    alone = served(server, lambda claim: 0.5).generate(QUESTION).usage
    usage = served(server, "consistency", max_concurrency=1).generate(QUESTION).usage
    assert usage.output_tokens == 5 * alone.output_tokens > 0
    assert usage.input_tokens == 5 * alone.input_tokens > 0


def test_the_samples_are_asked_for_side_by_side(serve):
    server, all_four = serve(owner="hosted"), threading.Barrier(4, timeout=60)
    server.fault = lambda handler, body: (all_four.wait(), handler.stream([LONDON]))
    assert served(server, "consistency").tag(QUESTION, LONDON)[0].confidence > 0.7


def test_luq_supports_what_the_samples_say(serve):
    right, wrong = served(serve([LONDON], owner="hosted"), "luq").tag(QUESTION, [LONDON, ROME])
    assert right.confidence > 0.9 > 0.1 > wrong.confidence


def test_a_local_writer_s_samples_grow_with_the_answer(make_tiny, few_tokens, monkeypatch):
    lengths = []
    monkeypatch.setattr(Checker, "kind", lambda *_: "claim")
    monkeypatch.setattr(Checker, "features", lambda _, claim: len(claim.passages[0].text))
    lm = ConfidenceLM.from_pretrained(make_tiny(tokenizer=few_tokens))
    scorer = make_baseline("luq", lm.model, luq_samples=2)
    scorer.tokens_at_once, scorer.confidence = 4, lambda found: lengths.append(max(found)) or 0.5
    answer = lm.with_scorer(scorer).tag("Q?", ["Yes.", LONDON])
    assert lengths[0] < len(LONDON) < lengths[1]
    assert answer.usage.output_tokens > 8


@pytest.mark.parametrize("samples", [0, 2.5, None])
def test_a_bad_number_of_samples_is_refused(scripted, samples):
    with pytest.raises(InputError, match="samples must be"):
        ConsistencyScorer(scripted([]).model, samples=samples)


def test_the_samples_are_stored_and_routed_as_the_caller_said_on_that_server_alone(serve):
    own, other = serve([LONDON], owner="hosted"), serve([LONDON], owner="hosted")
    fields = {"store": False, "top_k": 1}
    served(own, "consistency").generate(QUESTION, extra_body=fields)
    assert [(b["store"], b.get("top_k")) for b in own.bodies] == [(False, 1), *[(False, None)] * 4]
    scorer = ConsistencyScorer(served(other, "auto").model)
    served(own, scorer).generate(QUESTION, extra_body=fields)
    assert ["store" in body for body in other.bodies] == [False] * 4
