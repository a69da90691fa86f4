"""Many answers at once, with a bound on how many are under way."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from lovec import runtime
from lovec.errors import BackendError, BatchError, InputError, LovecError
from lovec.types.answer import Answer
from lovec.types.checks import check_count

T = TypeVar("T")


def as_list(items: Iterable[T], name: str, length: int | None = None) -> list[T]:
    """A batch's argument as a list. A lone string is refused, not read as its characters."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list, not {type(items).__name__}.")
    items = list(items)
    if length is not None and len(items) != length:
        raise InputError(f"There are {length} prompts but {len(items)} {name}.")
    return items


async def attempt(answer: Callable[[T], Awaitable[Answer]], item: T) -> Answer | LovecError:
    """The answer for an item, or else its failure."""
    try:
        return await answer(item)
    except LovecError as error:
        return error.with_traceback(None)  # Its frames hold a KV cache.
    except Exception as error:
        failure = BackendError(f"{type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure


def run_batch(
    answer: Callable[[T], Awaitable[Answer]],
    items: Sequence[T],
    batch_size: int,
    progress: bool | None,
) -> list[Answer]:
    """The answers, in order. As one ends the next starts, and a failure stops no other."""
    from tqdm.auto import tqdm

    check_count(batch_size, "batch_size")
    results: list[Any] = [None] * len(items)
    waiting = enumerate(items)

    async def take_turns() -> None:
        for index, item in waiting:
            results[index] = await attempt(answer, item)
            bar.update()

    is_hidden = None if progress is None else not progress
    with tqdm(total=len(items), unit="answer", disable=is_hidden) as bar:
        runtime.run_all(take_turns() for _ in items[:batch_size])
    if failed := [i for i, result in enumerate(results) if isinstance(result, LovecError)]:
        raise BatchError(
            f"{len(failed)} of {len(items)} prompts failed; `.results` has the other answers. "
            f"Prompt {failed[0]}: {results[failed[0]]}",
            results,
        ) from results[failed[0]]
    return results
