"""Hold a conversation. Ctrl-C stops an answer, /clear forgets the chat, and Ctrl-D ends it."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from lovec.cli import options
from lovec.cli.terminal import show, tell, tell_error
from lovec.errors import ContextWindowError, LovecError
from lovec.text.prompts import Messages
from lovec.types.records import decode


class Chat:
    """A conversation that forgets its oldest turns when they no longer fit."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.decoding = args, options.decoding(args)
        self.context = options.read_context(args.context)
        self.setup = options.Setup.load(args)
        self.history: Messages = []

    def answer(self, question: str) -> None:
        """Print the answer. A turn that fails leaves the history as it was."""
        args, lm, history = self.args, self.setup.lm, self.history
        system = [{"role": "system", "content": args.system}] if args.system else []
        count, window = lm.prompter.count_tokens, lm.backend.context_window or sys.maxsize
        budget = min(args.history_tokens, window // 2 - count(question))  # Half is to answer in.
        while history and sum(count(turn["content"]) for turn in history) > budget:
            history = history[2:]
        while True:
            asked = [*history, {"role": "user", "content": question}]
            try:
                stream = self.setup.answerer.stream(
                    [*system, *asked], context=self.context, **self.decoding
                )
                with closing(stream):
                    shown = show(stream, stream.answer, args.min_confidence, as_json=args.json)
                break
            except ContextWindowError as error:
                if error.partial or not history:
                    raise
                history = history[2:]
        if forgotten := (len(self.history) - len(history)) // 2:
            tell(f"forgot the oldest {forgotten} of {len(self.history) // 2} turns, to make room")
        self.history = [*asked, {"role": "assistant", "content": shown.text or "…"}]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.new_parser("chat", __doc__)
    options.add_writing(parser)
    options.add_printing(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument(
        "--history-tokens",
        type=options.positive,
        default=2048,
        metavar="N",
        help="how much of the chat to remember (default: 2048, or half the model's window)",
    )
    args = parser.parse_args(arguments)
    if "-" in (args.context or ()):
        parser.error("standard input holds the chat, so it can't hold a passage")
    chat, failures = Chat(args), 0
    for line in filter(None, map(str.strip, _lines())):
        if line in ("/exit", "/quit"):
            break
        if line == "/clear":
            chat.history = []
            continue
        try:
            chat.answer(line)
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            tell("stopped; that turn is forgotten")
        except LovecError as error:
            tell_error(error)
            failures += 1
    if failures and not sys.stdin.isatty():
        raise LovecError(f"{failures} of the messages got no answer.")


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (decode(line, "Standard input") for line in sys.stdin.buffer)
        return
    with suppress(ImportError):
        import readline  # noqa: F401  It gives `input` line editing.
    tell("Ctrl-C stops an answer, /clear forgets the chat, and Ctrl-D ends it")
    with suppress(EOFError):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    print(file=sys.stderr)
