"""Turning a failed request into a lovec error that names its cause and holds no secret."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from pydantic import Secret, ValidationError

from lovec.errors import BackendError, ContextWindowError, describe

_OPTIONAL_FIELD = re.compile(
    r"max_completion_tokens|max_tokens|temperature|seed|system|stream_options|logprob|\bstop\b"
)
_TOO_LONG = re.compile(r"context.(?:length|size|window)|(?:prompt|input) is too long")
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_CAUSES = {
    400: "refused the request",
    401: "refused the API key (pass this server's own as api_key=)",
    403: "refused the API key",
    404: "does not know the model '{model}', or the path",
    422: "refused the request",
}


class ServerError(BackendError):
    """The server replied with an error.

    Attributes:
        status: The HTTP status, or 502 for an error that came in the middle of a stream.
        body: The text of the server's reply, with the API key blanked.
        headers: The reply's headers that say whether and when to try again.
        fields: The optional fields of the request that the error names, in its order.
    """

    status = 502
    body = ""
    headers: Mapping[str, str] = {}
    fields: Sequence[str] = ()


class PromptTooLongError(ServerError, ContextWindowError):
    """The server says that the prompt does not fit the model's context window."""


@contextmanager
def reporting(
    address: str, model: str, secrets: Secret[list[str]], cause: str = "failed"
) -> Iterator[None]:
    """Raise any error of the block as a `BackendError`, with `secrets` blanked in its text.

    The original error is not chained, since a server may echo the key in it.
    """
    import openai  # Here, so that this file's errors can be imported without the extra `client`.

    try:
        yield
    except Exception as error:
        kind, detail, reply = BackendError, f"{type(error).__name__}: {error}", {}
        match error:
            case openai.APITimeoutError():
                cause += " with a timeout"
            case openai.APIStatusError(status_code=status, response=response):
                said = json.dumps(_without_echo(error.body), ensure_ascii=False)
                is_refusal, words = status in (400, 413, 422), said.lower()
                kind = PromptTooLongError if is_refusal and _TOO_LONG.search(words) else ServerError
                cause = _CAUSES.get(status, cause).format(model=model)
                fields = _OPTIONAL_FIELD.findall(words.replace("include_usage", "stream_options"))
                reply = {
                    "status": status,
                    "body": _blank(response.text, secrets),
                    "headers": {n: v for n, v in response.headers.items() if n in _RETRY_HEADERS},
                    "fields": fields if is_refusal and kind is ServerError else (),
                }
                hint = ' (To leave a field out: extra_body={"field": None}.)'
                detail = f"Status {status}: {said}{hint if reply['fields'] else ''}"
            case openai.APIError(body=body) if body:
                kind, reply = ServerError, {"body": _blank(json.dumps({"error": body}), secrets)}
            case ValidationError() | LookupError() | TypeError() | AttributeError():
                cause = "sent a reply that is not in OpenAI's format"
                detail = describe(error) if isinstance(error, ValidationError) else detail
        failure = kind(f"The server at {address} {cause}. {_blank(detail, secrets)[:600]}")
        vars(failure).update(reply)
        raise failure from None


def _blank(text: str, secrets: Secret[list[str]]) -> str:
    """Replace each secret by stars. A short one, such as the placeholder "x", only as a word."""
    for secret in filter(None, map(re.escape, secrets.get_secret_value())):
        text = re.sub(secret if len(secret) >= 8 else rf"(?<!\w){secret}(?!\w)", "***", text)
    return text


def _without_echo(body: object) -> object:
    """Remove the copy of the request that pydantic puts in errors, since it names every field."""
    if isinstance(body, dict):
        return {name: _without_echo(value) for name, value in body.items() if name != "input"}
    return list(map(_without_echo, body)) if isinstance(body, list) else body
