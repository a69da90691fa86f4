"""What the commands read from standard input, and how they print."""

import os
import sys
from collections.abc import Iterable, Iterator

from lovec.errors import InputError, printable
from lovec.types.answer import Answer, LiveFilter
from lovec.types.display import place_of, to_terminal
from lovec.types.records import decode
from lovec.types.statement import Statement


def read_input(what: str) -> str:
    """All of standard input."""
    if sys.stdin.isatty():
        raise InputError(f"Give {what}, or through a pipe.")
    return decode(sys.stdin.buffer.read(), "Standard input")


def show(
    statements: Iterable[Statement], answer: Answer, threshold: float, *, as_json: bool
) -> Answer:
    """Print statements as they come, or else the answer's JSON at the end. Return what passed."""
    colour = sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    live = LiveFilter(threshold, Answer())
    for statement in _passing(statements, answer, live):
        if answer.declined and not as_json:
            _print(f"[declined] {printable(statement.text)}")
        elif not as_json:
            _print(to_terminal(statement, colour=colour))
    if as_json:
        _print(live.kept.to_json())
        return live.kept
    for name in dict.fromkeys(filter(None, map(place_of, answer.nearest))):
        _print(f"       nearest: {printable(name)}")
    if left_out := len(answer) - len(live.kept):
        tell(f"left out {left_out} of {len(answer)} sentences, under {threshold}")
    if answer.truncated and not answer.declined:
        tell("the answer was cut off. A larger --max-new-tokens may let it end")
    return live.kept


def _passing(
    statements: Iterable[Statement], answer: Answer, live: LiveFilter
) -> Iterator[Statement]:
    for statement in statements:
        yield from live.offer(statement)
    yield from live.finish(answer)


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
