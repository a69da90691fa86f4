"""Every method of a model, with every kind of scorer."""

import asyncio
import shutil
import threading
from collections import defaultdict

import pytest

from lovec import (
    AdaptiveRAG,
    BatchError,
    ConfidenceLM,
    InputError,
    ModelLoadError,
    ScoreError,
    Settings,
    Span,
)
from lovec.calibration.calibrator import Calibrator
from lovec.scorers import Score
from lovec.scorers.baselines import BASELINES, make_baseline
from lovec.scorers.checker import Checker
from tests.fakes import PASSAGE, QUESTION, RIGHT, WRONG, tagged
from tests.helpers import TableJudge, row

TEXT = f"{RIGHT} {WRONG}"
RATED = [row((RIGHT, 7), (WRONG, 4), question=f"{i}?", context=PASSAGE) for i in range(20)]


def by_city(claim):
    return 0.9 if "London" in claim.text else 0.1


class Plain:
    def score(self, claim):
        assert threading.current_thread().name != "lovec-loop"
        return by_city(claim)


class Async:
    fingerprint = "1"

    async def score(self, claim):
        return Score(by_city(claim))


@pytest.fixture(autouse=True)
def _checker_knows_the_city(monkeypatch):
    def features(_, claim):
        odds = 7 if "London" in claim.text else -7
        return defaultdict(float, {"entailment": odds, "support": odds})

    monkeypatch.setattr(Checker, "features", features)
    monkeypatch.setattr(Checker, "kind", lambda *_: "claim")


@pytest.fixture
def server(serve):
    """A chat API whose model knows nothing of tags."""
    return serve([TEXT], owner="hosted")


@pytest.fixture(params=["evidence", "judge", "borrowed", "plain", "async", "function"])
def scorer(request, scripted):
    return {
        "evidence": "evidence",
        "judge": TableJudge({RIGHT: 9, WRONG: 1}),
        "borrowed": scripted(tagged((RIGHT, 9), (WRONG, 1))),
        "plain": Plain(),
        "async": Async(),
        "function": by_city,
    }[request.param]


def served(server, scorer=None, **options):
    return ConfidenceLM.from_server(server.url, "any", scorer=scorer, api="chat", **options)


def confidences(answer):
    return [statement.confidence for statement in answer]


def test_every_method_gives_the_same_statements(server, scorer):
    lm, context = served(server, scorer), [PASSAGE]

    async def asynchronously():
        streamed = [s async for s in lm.astream(QUESTION, context=context)]
        written = await lm.agenerate(QUESTION, context=context)
        return streamed, written, await lm.atag(QUESTION, TEXT, context=context)

    answer = lm.generate(QUESTION, context=context)
    assert answer.text == TEXT
    assert answer[0].confidence > 0.7 > 0.3 > answer[1].confidence
    assert answer[1].evidence.quote == PASSAGE
    for other in (
        lm.stream(QUESTION, context=context),
        lm.tag(QUESTION, TEXT, context=context),
        *lm.generate_batch([QUESTION] * 2, contexts=[context] * 2),
        *lm.tag_batch([QUESTION] * 2, [TEXT, [RIGHT, WRONG]], contexts=[context] * 2),
        *asyncio.run(asynchronously()),
    ):
        assert list(other) == list(answer)
    assert "confidence" not in str(server.bodies)


def test_a_calibrator_is_fitted_saved_and_loaded(server, scorer, tmp_path):
    lm = served(server, scorer).calibrate(RATED, pull=1e-4)
    calibrated = confidences(lm.tag(QUESTION, TEXT, context=[PASSAGE]))
    assert calibrated == pytest.approx([0.7, 0.4], abs=0.03)
    assert calibrated[1] < lm.guarantee(RATED).threshold <= calibrated[0]
    lm.save_pretrained(tmp_path)
    if scorer != "evidence":
        with pytest.raises(ModelLoadError, match="Pass it again"):
            served(server, settings=tmp_path)
    again = served(server, None if scorer == "evidence" else scorer, settings=tmp_path)
    assert confidences(again.tag(QUESTION, TEXT, context=[PASSAGE])) == calibrated
    assert served(server, "p-true", settings=tmp_path).settings.calibrator is None


@pytest.mark.parametrize("grounded", [False, True])
def test_retrieval_mends_a_wrong_sentence(serve, scorer, grounded):
    server = serve(lambda prompt: [RIGHT if PASSAGE in prompt else WRONG], owner="hosted")
    rag = AdaptiveRAG(served(server, scorer), lambda _: [PASSAGE], grounded=grounded)
    answer = rag.generate(QUESTION)
    assert (answer.text, answer[0].evidence.quote) == (RIGHT, PASSAGE)
    assert answer.searches == (2 if grounded else 1)


def test_the_evidence_scorer_marks_words_and_needs_passages(server):
    lm = served(server, "evidence")
    (span,) = lm.tag(QUESTION, WRONG, context=[PASSAGE])[0].spans
    assert WRONG[span.start : span.end] == "Rome"
    with pytest.raises(InputError, match="there are none"):
        lm.generate(QUESTION)
    assert AdaptiveRAG(lm, lambda _: [], grounded=True).generate(QUESTION).declined


def test_a_scorer_s_folder_is_saved_with_its_calibrator(make_tiny, few_tokens, server, tmp_path):
    writer, reader = (make_tiny(tokenizer=few_tokens, num_hidden_layers=n) for n in (1, 2))
    Settings(calibrator=Calibrator.fit([(0.3, 0.8), (0.6, 0.9)] * 20)).save(reader)
    own = confidences(ConfidenceLM.from_pretrained(reader).tag(QUESTION, TEXT))
    assert confidences(served(server, reader).generate(QUESTION)) == pytest.approx(own)
    ConfidenceLM.from_pretrained(writer, scorer=reader).save_pretrained(tmp_path / "a")
    shutil.rmtree(reader)
    lm = ConfidenceLM.from_pretrained((tmp_path / "a").rename(tmp_path / "b"))
    assert confidences(lm.tag(QUESTION, TEXT)) == pytest.approx(own)


def test_a_fingerprint_lasts_only_if_the_scorer_has_one(server, scripted):
    reader = scripted([])
    for scorer, lasts in (("evidence", True), (Async(), True), (reader, True), (Plain(), False)):
        assert (served(server, scorer).fingerprint == served(server, scorer).fingerprint) is lasts


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: next(iter([])), "StopIteration"),
        *((lambda said=said: said, "no confidence") for said in (None, "0.5", 7, float("nan"))),
        (lambda: Score(0.5, [Span(0, 999, 0.1)]), "span"),
        (lambda: Score(0.5, [(0, 3)]), "span"),
        (lambda: Score(0.5, None), "span"),
        (lambda: Score(0.5, kind="fact"), "kind"),
        (lambda: Score(0.5, evidence="a quote"), "evidence"),
        (lambda: Score(0.5, score=11), "score"),
    ],
)
def test_a_scorer_s_fault_is_named_and_loses_nothing(server, second, cause):
    lm = served(server, lambda claim: second() if claim.earlier else 0.9)
    with pytest.raises(ScoreError, match=cause) as raised:
        lm.generate(QUESTION)
    assert raised.value.partial.text == RIGHT
    with pytest.raises(BatchError) as raised:
        lm.tag_batch([QUESTION] * 2, [TEXT, RIGHT])
    assert raised.value.results[1].text == RIGHT


@pytest.mark.parametrize("wrong", [Plain, 7, "probe", "token-probability"])
def test_what_can_t_score_is_refused_at_once(server, wrong):
    with pytest.raises(InputError, match=r"scorer must be|no probe|in this process"):
        served(server, wrong)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_leaves_the_writer_s_text_alone(make_tiny, few_tokens, monkeypatch, name):
    monkeypatch.setattr("lovec.scorers.asking._LEAST_PROBABILITY", 0)
    monkeypatch.setattr("lovec.scorers.baselines.LUQ.tokens_at_once", 12)
    folder = make_tiny(tokenizer=few_tokens)
    plain, scored = (
        ConfidenceLM.from_pretrained(folder, scorer=scorer).generate("Q?", max_new_tokens=12)
        for scorer in (by_city, name)
    )
    assert scored.text == plain.text
    assert all(0 < confidence < 1 for confidence in confidences(scored))


def test_p_true_asks_in_one_session_and_luq_samples_once(scripted):
    async def probabilities(transcript, _):
        return [0.6, 0.2, 0, 0] if RIGHT in transcript.text else [0, 0, 0.1, 0.9]

    writer, sessions = scripted([RIGHT]), []
    writer.backend.probabilities = probabilities
    writer.backend.session = lambda: sessions.append(1) or writer.backend

    def tag(name):
        scorer = make_baseline(name, writer.model, luq_samples=3)
        return ConfidenceLM(writer.backend, writer.prompter, "", scorer=scorer).tag(QUESTION, TEXT)

    assert confidences(tag("p-true")) == pytest.approx([0.75, 0.1])
    assert len(sessions) == 1
    assert confidences(tag("luq")) == pytest.approx([1, 0], abs=0.01)
    assert len(writer.backend.seen) == 3
