"""Checks of arguments that the data types share."""

from typing import Any

from lovec.errors import InputError

UNSET: Any = object()
"""The default of a required argument that may also be given by position."""


def check_text(text: object, name: str) -> str:
    """Return `text` if it is a string that a tokenizer can read."""
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} is not valid Unicode: {error}") from error
    return text


def check_count(count: object, name: str, least: int = 1) -> int:
    """Return `count` if it is a whole number of `least` or more."""
    if isinstance(count, bool) or not isinstance(count, int) or count < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {count!r}.")
    return count


def given(**fields: Any) -> dict[str, Any]:
    """Leave out what was not passed, so that pydantic reports it as missing."""
    return {name: value for name, value in fields.items() if value is not UNSET}
