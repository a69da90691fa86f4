"""`lovec serve` on a loopback port, in a thread of the test's process."""

import socket
import threading
import time
from contextlib import contextmanager

import openai
import uvicorn

from lovec.cli.server.guard import Guard
from lovec.cli.server.routes import create_app

LIMITS = {"api_key": None, "max_body": 20_000, "max_active": 4, "max_queue": 4, "is_local": True}


@contextmanager
def serving(setup, decoding=None, mark_below=0, **limits):
    """Give the official client of a new server."""
    app = Guard(create_app(setup, decoding or {}, mark_below), **LIMITS | limits)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        with openai.OpenAI(base_url=url, api_key="k", max_retries=0, timeout=60) as client:
            yield client
    finally:
        server.should_exit = True


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)
