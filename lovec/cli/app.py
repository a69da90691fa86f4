"""The `lovec` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from lovec import __version__
from lovec.errors import InputError, LovecError
from lovec.model import ConfidenceLM
from lovec.text.prompts import to_messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.display import printable, to_terminal
from lovec.types.statement import Statement, check_threshold


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("question")
    shared.add_argument("--model", help="a folder or Hub id (default: the bundled adapter)")
    shared.add_argument(
        "--min-confidence",
        type=float,
        default=0.0,
        metavar="0..1",
        help="leave out sentences with less confidence than this",
    )
    shared.add_argument("--json", action="store_true", help="print the answer as one JSON object")
    shared.add_argument(
        "--context", action="append", metavar="TEXT", help="a passage for the prompt; repeatable"
    )

    parser = argparse.ArgumentParser(
        prog="lovec", description="Show each sentence of an answer with a confidence from 0 to 1."
    )
    parser.add_argument("--version", action="version", version=f"lovec {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    ask = commands.add_parser("ask", parents=[shared], help="answer a question")
    ask.add_argument("--max-new-tokens", type=int, default=Decoding().max_new_tokens, metavar="N")
    ask.add_argument("--temperature", type=float, default=0.0, help="default: 0, greedy")
    ask.set_defaults(run=_ask)

    tag = commands.add_parser("tag", parents=[shared], help="score a given answer to a question")
    source = tag.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="the answer (default, or '-': standard input)")
    source.add_argument("--file", type=Path, help="a UTF-8 file that holds the answer")
    tag.set_defaults(run=_tag)
    return parser


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Before Python 3.12, argparse misses an optional positional that follows an option."""
    parser = _parser()
    args, rest = parser.parse_known_args(arguments)
    lacks_text = args.command == "tag" and args.text is None and args.file is None
    if lacks_text and len(rest) == 1 and not rest[0].startswith("--"):
        args.text = rest.pop()
    if rest:
        parser.error(f"unrecognized arguments: {printable(' '.join(rest))}")
    return args


def _ask(args: argparse.Namespace) -> None:
    options = {"max_new_tokens": args.max_new_tokens, "temperature": args.temperature}
    Decoding.parse(options)
    stream = _load(args.model).stream(args.question, context=args.context, **options)
    _show(stream, stream.answer, args)


def _tag(args: argparse.Namespace) -> None:
    text = _read(args.file) if args.text in (None, "-") else args.text
    answer = _load(args.model).tag(args.question, text, context=args.context)
    _show(answer, answer, args)


def _read(file: Path | None) -> str:
    if file is None and sys.stdin.isatty():
        raise InputError("Give the text to score as an argument, with --file, or through a pipe.")
    try:
        return (file.read_bytes() if file else sys.stdin.buffer.read()).decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Can't read {file or 'standard input'} as UTF-8: {error}") from error


def _load(model: str | None) -> ConfidenceLM:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return ConfidenceLM.from_pretrained(model)


def _show(statements: Iterable[Statement], answer: Answer, args: argparse.Namespace) -> None:
    """Print statements as they come, one to a line; or, with --json, the answer at the end."""
    colour = sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    for statement in statements:
        if statement.confidence >= args.min_confidence and not args.json:
            print(to_terminal(statement, colour=colour), flush=True)
    kept = answer.filter(args.min_confidence) if args.min_confidence else answer
    if args.json:
        print(kept.to_json(), flush=True)
    elif left_out := len(answer) - len(kept):
        _tell(f"left out {left_out} of {len(answer)} sentences, under {args.min_confidence}")


def _tell(message: object) -> None:
    print(f"lovec: {printable(str(message))}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    args = _parse(arguments)
    try:
        check_threshold(args.min_confidence, "--min-confidence")
        to_messages(args.question)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _tell(f"warning: {message}")
            args.run(args)
    except LovecError as error:
        _tell(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has gone, as `head` does. Spare it the flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
