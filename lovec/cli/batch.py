"""`lovec ask --file`: many questions, each answered once, however often the run is stopped."""

import argparse
import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence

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
    setup = options.Setup.load(args)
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

    def answerer(asked: Question) -> Awaitable[Answer]:
        passages = (*context, *to_passages(asked.passages))
        return setup.answerer.agenerate(asked.messages, context=passages, **decoding)

    rows: list[Row] = []
    try:
        for row in tqdm(
            _rows(questions, answerer, args, cache, scope), total=len(questions), disable=None
        ):
            rows.append(row)
            if not results:
                print(json.dumps(row), flush=True)
    finally:
        failed = [(number, row["error"]) for number, row in enumerate(rows, 1) if "error" in row]
        is_done = len(rows) == len(questions) and not failed
        if results and rows:
            results.write(rows, finished if is_done else _UNFINISHED)
    counts = Counter(map(status, rows))
    tell(", ".join(f"{count} {word}" for word, count in sorted(counts.items())))
    if failed:
        raise LovecError("Run it again to retry what failed. Question {}: {}".format(*failed[0]))
    if progress:
        shutil.rmtree(progress)


def _rows(
    questions: Sequence[Question],
    answer: Callable[[Question], Awaitable[Answer]],
    args: argparse.Namespace,
    cache: Cache,
    scope: object,
) -> Iterator[Row]:
    """Each question's row, in order. Only those that the cache lacks are asked."""
    keys, errors = _keys(questions), dict[int, Row]()

    def compute(numbers: list[int]) -> Iterator[Row | None]:
        outcomes = runtime.run_all(attempt(answer, questions[number]) for number in numbers)
        for number, outcome in zip(numbers, outcomes, strict=True):
            if isinstance(outcome, LovecError):
                errors[number] = {"error": cause(outcome), "format_version": FORMAT_VERSION}
                yield None
            else:
                yield outcome.filter(args.min_confidence).to_dict()

    for start in range(0, len(questions), args.batch_size):
        numbers = range(len(questions))[start : start + args.batch_size]
        found = cache.map(compute, numbers, scope=scope, chunk=len(numbers), key=keys.__getitem__)
        for number, fields in zip(numbers, found, strict=True):
            asked = questions[number]
            name = number + 1 if asked.id is None else asked.id
            yield {"id": name, "question": asked.question, **(fields or errors[number])}


def _keys(questions: Sequence[Question]) -> list[object]:
    """What each answer depends on. A question that is asked twice is answered twice."""
    seen: Counter[str] = Counter()
    keys: list[object] = []
    for asked in (repr([q.messages, q.passages]) for q in questions):
        seen[asked] += 1
        keys.append([asked, seen[asked]])
    return keys
