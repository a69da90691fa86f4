"""The Wikipedia client's manners, on a mock of the API. Its waits are recorded, not waited."""

import json
from types import SimpleNamespace

import pytest

from lovec import RetrievalError, __version__
from lovec.cache import Cache
from lovec.data import wikipedia
from lovec.data.questions import Question
from tests.mock_server import MockServer

PAGE = (200, {"query": {"pages": [{"extract": "A poet."}]}}, None)
PAUSE = 0.35


@pytest.fixture
def api(monkeypatch):
    server = MockServer([], None)
    server.replies, server.agents, server.waits = [PAGE], [], []

    def answer(handler):
        server.agents.append(handler.headers["User-Agent"])
        status, body, wait = server.replies[min(len(server.requests), len(server.replies)) - 1]
        handler.send_response(status)
        if wait:
            handler.send_header("Retry-After", wait)
        handler.end_headers()
        return handler.wfile.write(json.dumps(body).encode())

    server.lists = answer
    monkeypatch.setattr(wikipedia, "sleep", server.waits.append)
    monkeypatch.setattr(
        "huggingface_hub.utils._http.time", SimpleNamespace(sleep=server.waits.append)
    )
    monkeypatch.delenv("LOVEC_CONTACT", raising=False)
    yield server
    server.stop()


def test_requests_are_paced_and_name_the_contact(api, monkeypatch, caplog):
    wikipedia.add_articles([Question(entity="Al")], Cache(False), api.url)
    assert "Set LOVEC_CONTACT" in caplog.text
    monkeypatch.setenv("LOVEC_CONTACT", "me@example.org")
    wikipedia.add_articles([Question(entity="Al")], Cache(False), api.url)
    wikipedia.fetch_article("Al", api.url, contact="https://example.org/Zoë\n")
    assert api.agents[1:] == [
        f"lovec/{__version__} (me@example.org)",
        f"lovec/{__version__} (https://example.org/Zo%C3%AB)",
    ]
    assert len(caplog.records) == 1
    assert api.waits == [PAUSE] * 3


def test_a_busy_server_is_asked_again_when_it_says(api):
    api.replies = [(429, {}, None), (503, {}, "12"), PAGE]
    assert wikipedia.fetch_article("Al", api.url) == "A poet."
    assert api.waits == [PAUSE, 5, pytest.approx(12, abs=1)]


@pytest.mark.parametrize(
    ("reply", "cause", "tries"),
    [
        ((429, {}, None), "429", 4),
        ((403, {}, "5"), "403", 1),
        ((200, {"error": {"code": "readapidenied"}}, None), "readapidenied", 1),
        ((200, {"query": {"pages": ["Al"]}}, None), "Can't get 'Al'", 1),
    ],
)
def test_a_lasting_refusal_is_an_error(api, reply, cause, tries):
    api.replies = [reply]
    with pytest.raises(RetrievalError, match=cause):
        wikipedia.fetch_article("Al", api.url)
    assert len(api.requests) == tries
