"""`lovec ask --file`: many questions, each answered once, however often the run is stopped."""

import argparse
import hashlib
import json
import shutil
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tqdm.auto import tqdm

from lovec import __version__, runtime
from lovec.cache import Cache
from lovec.cli import options
from lovec.cli.results import Results, Row, status
from lovec.cli.terminal import cause, tell
from lovec.data.questions import Question, read_questions
from lovec.errors import InputError, LovecError
from lovec.files import progress_folder
from lovec.generation.batch import attempt
from lovec.types.answer import FORMAT_VERSION, Answer
from lovec.types.passage import to_passages

_SECONDS_BETWEEN_WRITES = 5
_UNFINISHED = b"unfinished"


def answer_file(args: argparse.Namespace) -> None:
    """Write the answers to `--output`, or else print them as JSON lines.

    Until all are answered, the answers are also kept in a private folder beside the output.
    """
    decoding, context = options.decoding(args), options.read_context(args.context)
    questions = read_questions(args.file, as_asked=True)
    if not any(asked.question for asked in questions):
        raise InputError(f"{args.file} has no questions. A row needs `question` or `messages`.")
    flags = {k: str(v) for k, v in vars(args).items() if k not in ("output", "batch_size", "json")}
    results = args.output and Results(args.output, flags)
    setup, keys = options.Setup.load(args), _keys(questions)
    scope = [
        *(__version__, flags, repr(context)),
        *(setup.lm.fingerprint, repr(setup.lm.settings.calibrator)),
        setup.documents and setup.documents.fingerprint,
    ]
    finished = hashlib.sha256(repr([scope, questions]).encode()).digest()
    if results and results.note == finished:
        return tell(f"all {len(questions)} questions were answered before")
    progress = results and progress_folder(results.file)
    cache = Cache(progress or False)
    if results and not results.note:
        cache.clear()
        results.write([], _UNFINISHED)  # From here on, the run can be resumed.
    errors: dict[int, str] = {}

    def ask(number: int) -> Awaitable[Answer]:
        passages = (*context, *to_passages(questions[number].passages))
        return setup.answerer.agenerate(questions[number].messages, context=passages, **decoding)

    def compute(numbers: list[int]) -> list[Row | None]:
        outcomes = dict(
            zip(numbers, runtime.run_all(attempt(ask, n) for n in numbers), strict=True)
        )
        errors.update({n: cause(e) for n, e in outcomes.items() if isinstance(e, LovecError)})
        return [
            answer.filter(args.min_confidence).to_dict() if isinstance(answer, Answer) else None
            for answer in outcomes.values()
        ]

    def kept(numbers: Sequence[int], work: Callable[[list[int]], Sequence[Any]]) -> list[Any]:
        return cache.map(work, numbers, scope=scope, chunk=len(numbers), key=lambda n: keys[n])

    def row(number: int, answer: Row | None) -> Row:
        asked = questions[number]
        outcome = answer or {"error": errors[number], "format_version": FORMAT_VERSION}
        name = number + 1 if asked.id is None else asked.id
        return {"id": name, "question": asked.question, **outcome}

    found = kept(range(len(questions)), lambda some: [None] * len(some))
    rows = {number: row(number, answer) for number, answer in enumerate(found) if answer}
    waiting = [number for number in range(len(questions)) if number not in rows]
    if rows:
        tell(f"{len(rows)} of {len(questions)} questions were answered before")
    written = 0.0
    try:
        with tqdm(total=len(questions), initial=len(rows), unit="question", disable=None) as bar:
            for start in range(0, len(waiting), args.batch_size):
                some = waiting[start : start + args.batch_size]
                for number, answer in zip(some, kept(some, compute), strict=True):
                    rows[number] = row(number, answer)
                    if not results:
                        print(json.dumps(rows[number]), flush=True)
                bar.update(len(some))
                if results and time.monotonic() - written > _SECONDS_BETWEEN_WRITES:
                    results.write([rows[number] for number in sorted(rows)], _UNFINISHED)
                    written = time.monotonic()
    finally:
        is_done = len(rows) == len(questions) and not errors
        if results and rows:
            results.write([rows[n] for n in sorted(rows)], finished if is_done else _UNFINISHED)
    counts = Counter(map(status, rows.values()))
    tell(", ".join(f"{count} {word}" for word, count in sorted(counts.items())))
    if errors:
        number, first = min(errors.items())
        raise LovecError(f"Run it again to retry what failed. Question {number + 1}: {first}")
    if progress:
        shutil.rmtree(progress)


def _keys(questions: Sequence[Question]) -> list[object]:
    """What each answer depends on. A question that is asked twice is answered twice."""
    seen: Counter[str] = Counter()
    keys: list[object] = []
    for asked in (repr([q.messages, q.passages]) for q in questions):
        seen[asked] += 1
        keys.append([asked, seen[asked]])
    return keys
