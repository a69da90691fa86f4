"""Forks, and threads that outlive the main one. Each runs in a fresh Python, against a mock."""

import os
import subprocess
import sys
import threading

import pytest

from tests.mock_server import Handler, MockServer, encoded, events_of

START = """
import gc, os, signal, sys, threading
from lovec import ConfidenceLM, LovecError

def connect():
    url = sys.argv[1].replace("127.0.0.1", "localhost")  # A name is looked up in a thread.
    return ConfidenceLM.from_server(url, "any", scorer=lambda claim: 0.9, max_concurrency=1)

def ask(name):
    print(name, lm.generate(name).text, flush=True)

def in_child(work):
    if os.fork() == 0:
        signal.alarm(60)
        work()
        os._exit(0)
    os.wait()
"""

FORKS = """
lm = connect()
ask("first")

def ask_and_forget():
    global lm
    ask("child")
    lm.close()
    del lm
    gc.collect()

in_child(ask_and_forget)
ask("parent")

stream = lm.stream("hang")  # It holds the only slot while the child asks.
next(stream)

def go_on():
    try:
        next(stream)
    except LovecError as error:
        print("refused", "before a fork" in str(error), flush=True)
    in_child(lambda: ask("grandchild"))
    ask("release")

in_child(go_on)
print(stream.collect().text)
"""

OUTLIVES = """
def late():
    global lm
    threading.main_thread().join()
    lm = connect()
    ask("late")
    print(lm.generate_batch(["batch"])[0].text)

threading.Thread(target=late).start()
"""


class KeepsAlive(Handler):
    protocol_version = "HTTP/1.1"


@pytest.fixture
def run():
    server, released = MockServer((), None, "hosted"), threading.Event()
    server.RequestHandlerClass = KeepsAlive

    def reply(handler, body):
        if body["text"] == "release":
            released.set()
        events = events_of([f"Hello, {body['text']}. Good day", " to you."])

        def paced():
            yield events[0]
            if body["text"] != "hang" or released.wait(60):
                yield from events[1:]

        return handler.send(paced(), length=sum(len(encoded(event)) for event in events))

    def run(script):
        command = [sys.executable, "-c", START + script, server.url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout.replace(". Good day to you.", "").splitlines()

    server.fault = reply
    yield run
    server.stop()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
def test_after_a_fork_each_process_gets_its_own_replies(run):
    assert run(FORKS) == [
        "first Hello, first",
        "child Hello, child",
        "parent Hello, parent",
        "refused True",
        "grandchild Hello, grandchild",
        "release Hello, release",
        "Hello, hang",
    ]


def test_a_thread_that_outlives_the_main_one_can_ask(run):
    assert run(OUTLIVES) == ["late Hello, late", "Hello, batch"]
