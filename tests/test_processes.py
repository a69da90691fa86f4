"""Forks, and threads that outlive the main one. Each runs in a fresh Python."""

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

LOCAL_FORK = """
lm = ConfidenceLM.from_pretrained(sys.argv[2], backend=sys.argv[3], scorer=lambda claim: 0.9)

def write():
    print(ascii(lm.generate("Q?", max_new_tokens=4).text), flush=True)

write()
busy = threading.Thread(target=lambda: lm.generate("Go on.", max_new_tokens=200))
busy.start()
in_child(write)
busy.join()
write()
"""

LONG_PASS = """
import numpy as np
from lovec import BackendError, runtime
from lovec.backends.local.kv_cache import KVCache
from lovec.backends.local.scheduler import Engine, Scheduler

runtime._LONGEST_WAIT, begun, forked = 0.1, threading.Event(), threading.Event()

class Slow(Engine):
    layers, pass_size = (), 8

    def forward(self, rows):
        begun.set()
        forked.wait()
        return np.zeros((1, 1))

def try_it():
    try:
        runtime.run(scheduler.ask(KVCache(), (1,)))
    except BackendError as error:
        print("child refused" if "long pass" in str(error) else error, flush=True)

scheduler = Scheduler(Slow(), 100)
result = runtime.submit(scheduler.ask(KVCache(), (1,)))
begun.wait()
in_child(try_it)
forked.set()
print("parent", result.result().shape)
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

    def run(script, *arguments):
        command = [sys.executable, "-c", START + script, server.url, *arguments]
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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
@pytest.mark.parametrize("backend", ["transformers", "4bit"])
def test_a_fork_during_a_call_runs_a_local_model(run, make_tiny, few_tokens, backend, monkeypatch):
    folder = make_tiny(tokenizer=few_tokens, hidden_size=64, head_dim=16)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(folder / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    first, child, last = run(LOCAL_FORK, folder, backend)
    assert first == child == last != "''"


def test_a_thread_that_outlives_the_main_one_can_ask(run):
    assert run(OUTLIVES) == ["late Hello, late", "Hello, batch"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
def test_a_fork_that_cannot_wait_for_a_pass_gives_the_child_an_error(run):
    assert run(LONG_PASS) == ["child refused", "parent (1, 1)"]
