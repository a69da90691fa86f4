"""An OpenAI-compatible server on loopback, in front of a scripted model, with faults to order."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import log

from lovec.text.tags import SCORE_PREFIX
from tests.fakes import ScriptedBackend


def events_of(texts, finish="stop"):
    """The events of a stream, for both APIs at once. A dict among the texts is a whole delta."""
    deltas = [text if isinstance(text, dict) else {"content": text} for text in texts]
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    for event, text in zip(events, texts, strict=True):
        if not isinstance(text, dict):
            event["choices"][0]["text"] = text
    if finish:
        usage = {"prompt_tokens": 7, "completion_tokens": len(texts)}
        events += [{"choices": [{"finish_reason": finish}]}, {"choices": [], "usage": usage}]
    return events


def encoded(event):
    return event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode()


class MockServer(ThreadingHTTPServer):
    """Speaks like vLLM, or like a hosted chat API if `owner` is something else.

    `fault(handler, body)` sees each POST first, and returns True if it has dealt with it.
    `lists(handler)` does the same for a GET.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, script, tokenizer, owner="vllm"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = ScriptedBackend(script, tokenizer)
        self.owner = owner
        self.adapter_applied = True
        self.fault = lambda handler, body: False
        self.lists = lambda handler: False
        self.bodies = []
        self.requests = []  # The path and the headers of each.
        self.stopping = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def says(self, *replies, finish="stop"):
        """Stream each list of texts in turn, whatever is asked, and the last from then on."""
        first = len(self.bodies) + 1
        self.fault = lambda handler, _: handler.stream(
            replies[min(len(self.bodies) - first, len(replies) - 1)], finish
        )

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, body, status=200, **headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        for name, value in (headers or {"retry-after-ms": "1"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
        return True

    def refuse(self, status, message="No."):
        return self.reply({"error": {"message": message}}, status)

    def stream(self, texts, finish="stop", length=None):
        """With no `finish` the stream just ends; with a `length` it ends short of that."""
        return self.send(events_of(texts, finish), length)

    def send(self, events, length=None):
        """Stream any events. Bytes go out as they are."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        if length:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        with suppress(ConnectionError):
            for event in events:
                self.wfile.write(encoded(event))
        return True

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        if not self.server.lists(self):
            root, owner = (
                getattr(self.server.model.tokenizer, "name_or_path", ""),
                self.server.owner,
            )
            base = {"id": "base", "owned_by": owner, "root": root, "max_model_len": 1024}
            self.reply({"data": [base, {"id": "lovec", "owned_by": owner, "parent": "base"}]})

    def do_POST(self):
        self.server.requests.append((self.path, self.headers))
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "prompt" in body:
            body["text"] = self.server.model.tokenizer.decode(body["prompt"])
        else:
            body["text"] = body["messages"][-1].get("content")
        self.server.bodies.append(body)
        if not self.server.fault(self, body):
            (self.complete if "prompt" in body else self.chat)(body)

    def chat(self, body):
        model, messages = self.server.model, body["messages"]
        if "broke off" in body["text"]:
            self.stream([str(model.score_of(str(messages), messages[-2]["content"] + " "))])
        else:
            limit = body.get("max_completion_tokens") or body.get("max_tokens") or 4096
            texts, cut = model.continuation(str(messages), "", limit)
            self.stream(texts, "length" if cut else "stop")

    def complete(self, body):
        model = self.server.model
        prompt, _, answer = body["text"].rpartition("assistant\n")
        if "France" in prompt:
            self.stream([" <confidence> 9" if self.server.adapter_applied else " It is big."])
        elif "logprobs" in body:
            score = model.score_of(prompt, answer.removesuffix("1"))
            weights = {" </": 0.999} if answer.endswith("1") else {str(score): 0.8, "0": 0.2}
            top = {f"token_id:{model.tokenizer.encode(t)[0]}": log(p) for t, p in weights.items()}
            self.reply({"choices": [{"text": "", "logprobs": {"top_logprobs": [top]}}]})
        elif answer.endswith(SCORE_PREFIX):
            self.stream([f"{model.score_of(prompt, answer)} </confidence>"])
        else:
            texts, cut = model.continuation(prompt, answer, body["max_tokens"])
            self.stream(texts, "length" if cut else "stop")
