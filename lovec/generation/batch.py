"""Many answers at once, with a bound on how many are under way."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

from lovec.errors import BackendError, BatchError, InputError, LovecError
from lovec.types.answer import Answer

T = TypeVar("T")


def as_list(items: Iterable[T], name: str, length: int | None = None) -> list[T]:
    """A batch's argument as a list. A lone string is refused, not read as its characters."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list, not {type(items).__name__}.")
    items = list(items)
    if length is not None and len(items) != length:
        raise InputError(f"There are {length} prompts but {len(items)} {name}.")
    return items


async def run_batch(
    answer_one: Callable[[int], Awaitable[Answer]],
    count: int,
    *,
    batch_size: int,
    progress: bool | None,
) -> list[Answer]:
    """Answer `count` items in order. As one ends the next starts, and a failure stops no other."""
    from tqdm.auto import tqdm

    if not isinstance(batch_size, int) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number of 1 or more, not {batch_size!r}.")
    results: list[Answer | LovecError] = [Answer()] * count
    waiting = iter(range(count))

    async def work() -> None:
        for index in waiting:
            try:
                results[index] = await answer_one(index)
            except LovecError as error:
                results[index] = error.with_traceback(None)  # Its frames hold a KV cache.
            except Exception as error:
                results[index] = failure = BackendError(f"{type(error).__name__}: {error}")
                failure.__cause__ = error
            bar.update()

    with tqdm(
        total=count, unit="answer", disable=None if progress is None else not progress
    ) as bar:
        await asyncio.gather(*(work() for _ in range(min(batch_size, count))))
    if errors := [
        (i, result) for i, result in enumerate(results) if isinstance(result, LovecError)
    ]:
        index, first = errors[0]
        raise BatchError(
            f"{len(errors)} of {count} prompts failed; `.results` has the other answers. "
            f"Prompt {index}: {first}",
            results,
        ) from first
    return [result for result in results if isinstance(result, Answer)]
