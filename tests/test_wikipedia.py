"""The Wikipedia client's manners, on a mock of the API. Its waits are recorded, not waited."""

import json
from email.utils import formatdate

import pytest

from lovec import RetrievalError, __version__
from lovec.cache import Cache
from lovec.data import wikipedia
from lovec.data.questions import Question
from tests.mock_server import MockServer

PAGE = (200, {"query": {"pages": [{"extract": "A poet."}]}}, None)
LAG = {"error": {"code": "maxlag", "info": "Waiting for a database."}}
PAUSE = 0.35


@pytest.fixture
def api(monkeypatch):
    server = MockServer([], None)
    server.replies, server.requests, server.waits = [PAGE], [], []

    def answer(handler, _):
        server.requests.append((handler.path, handler.headers["User-Agent"]))
        status, body, wait = server.replies[min(len(server.requests), len(server.replies)) - 1]
        handler.send_response(status)
        if wait:
            handler.send_header("Retry-After", wait)
        handler.end_headers()
        return handler.wfile.write(json.dumps(body).encode())

    server.fault = answer
    monkeypatch.setattr(wikipedia, "sleep", server.waits.append)
    monkeypatch.setattr(wikipedia, "time", lambda: 1000)
    monkeypatch.delenv("LOVEC_CONTACT", raising=False)
    yield server
    server.stop()


def test_requests_are_paced_and_name_the_contact(api, monkeypatch, caplog):
    wikipedia.add_articles([Question(entity="Al")], Cache(False), api.url)
    assert "Set LOVEC_CONTACT" in caplog.text
    monkeypatch.setenv("LOVEC_CONTACT", "me@example.org")
    wikipedia.add_articles([Question(entity="Al")], Cache(False), api.url)
    wikipedia.fetch_article("Al", api.url, contact="https://example.org/Zoë\n")
    assert [agent for _, agent in api.requests[1:]] == [
        f"lovec/{__version__} (me@example.org)",
        f"lovec/{__version__} (https://example.org/Zo%C3%AB)",
    ]
    assert len(caplog.records) == 1
    assert all("maxlag=5" in path for path, _ in api.requests)
    assert api.waits == [PAUSE] * 3


def test_a_busy_server_is_asked_again_when_it_says(api):
    date = formatdate(1030, usegmt=True)
    api.replies = [(429, {}, None), (429, {}, "12"), (200, LAG, "7"), (503, {}, date), PAGE]
    assert wikipedia.fetch_article("Al", api.url) == "A poet."
    assert api.waits == [PAUSE, 5, 12, 7, 30]


@pytest.mark.parametrize(
    ("reply", "cause", "tries"),
    [
        ((429, {}, None), "429", 3),
        ((429, {}, "3600"), "3600 seconds", 1),
        ((200, LAG, "5"), "maxlag", 8),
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
