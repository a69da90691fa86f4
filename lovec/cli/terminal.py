"""What the commands read from standard input, and how they print."""

import os
import sys
from collections.abc import Iterable

from lovec.errors import InputError, printable
from lovec.types.answer import Answer
from lovec.types.display import to_terminal
from lovec.types.statement import Statement


def read_input(what: str) -> str:
    """All of standard input."""
    if sys.stdin.isatty():
        raise InputError(f"Give {what}, or through a pipe.")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Can't read standard input as UTF-8: {error}") from error


def confident(answer: Answer, threshold: float) -> Answer:
    """The sentences that pass. A declined answer keeps its message."""
    return answer.filter(threshold) if threshold and not answer.declined else answer


def show(
    statements: Iterable[Statement], answer: Answer, threshold: float, *, as_json: bool, bare: bool
) -> Answer:
    """Print statements as they come, or else the answer's JSON at the end. Return what passed.

    Args:
        bare: Whether a pipe gets nothing but each sentence after its confidence.
    """
    notes = sys.stdout.isatty() or not bare
    colour = sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    for statement in statements:
        if answer.declined and not as_json:
            _print(f"[declined] {printable(statement.text)}")
        elif statement.confidence >= threshold and not as_json:
            _print(to_terminal(statement, colour=colour, notes=notes))
    kept = confident(answer, threshold)
    if as_json:
        _print(kept.to_json())
    elif left_out := len(answer) - len(kept):
        tell(f"left out {left_out} of {len(answer)} sentences, under {threshold}")
    if answer.truncated and not answer.declined and not as_json:
        tell("the answer was cut off. A larger --max-new-tokens may let it end")
    return kept


def tell(message: str) -> None:
    """Print a remark, apart from the answer."""
    print(f"lovec: {printable(message)}", file=sys.stderr, flush=True)


def tell_error(error: Exception) -> None:
    tell(f"error: {cause(error)}")


def cause(error: Exception) -> str:
    """An error's message, without the pointer to `.partial` that only a program can follow."""
    return str(error.args[0] if len(error.args) == 1 else error)


def _print(line: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # On Windows, a pipe's may lack a character.
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
