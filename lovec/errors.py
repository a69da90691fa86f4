"""The errors and the warning that lovec raises."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

# Control characters but tab and newline, and the overrides that reorder text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class LovecError(Exception):
    """Base of every error that lovec raises.

    Attributes:
        partial: An `Answer` of the statements finished before the failure, if one was under way.
    """

    partial: Any = None

    def __str__(self) -> str:
        if not self.partial:
            return super().__str__()
        return f"{super().__str__()} (Statements kept in `.partial`: {len(self.partial)}.)"


class InputError(LovecError, ValueError):
    """An argument or a data file is not usable."""


class ContextWindowError(InputError):
    """The text does not fit the model's context window."""


class ModelLoadError(LovecError, OSError):
    """A model, an adapter or its settings can't be loaded."""


class MissingExtraError(LovecError, ImportError):
    """A feature needs packages that are not installed."""


class BackendError(LovecError, RuntimeError):
    """The engine or the server failed."""


class ScoreError(BackendError):
    """The model gave no readable score for a sentence."""


class RetrievalError(LovecError, RuntimeError):
    """The retriever raised, or returned something other than passages."""


class BatchError(LovecError):
    """Some prompts of a batch failed.

    Attributes:
        results: For each prompt, in order, its `Answer` or its `LovecError`.
    """

    def __init__(self, message: str, results: list[Any] | None = None) -> None:
        super().__init__(message)
        self.results = results or []


class UncalibratedWarning(UserWarning):
    """The model was not trained to score its sentences, so its scores mean little."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error}. This feature needs the '{extra}' extra: pip install 'lovec[{extra}]'"
        ) from error


@contextmanager
def as_input_error(intro: str) -> Iterator[None]:
    """Raise a pydantic error of the block as an `InputError`: `intro`, then each bad field."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{intro} {describe(error)}") from error


@contextmanager
def exit_on_error() -> Iterator[None]:
    """For scripts: end with the message of a lovec or file error, and no traceback."""
    try:
        yield
    except (LovecError, OSError) as error:
        raise SystemExit(f"error: {printable(str(error))}") from error


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal shows them."""
    return _CONTROL.sub(
        lambda m: m[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n")
    )


def describe(error: ValidationError) -> str:
    """A validation error on one line, field by field."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    )
