"""The `lovec` command. Each subcommand is the module of its name, imported when it is called."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from lovec import __version__
from lovec.cli.terminal import tell, tell_error
from lovec.errors import InputError, LovecError

COMMANDS = {
    "ask": "answer a question, or a file of them",
    "tag": "score a given answer to a question",
    "chat": "hold a conversation",
    "serve": "serve an OpenAI-compatible API",
    "fit": "give an open chat model a scorer",
    "label": "write answers and have a judge rate them",
    "train": "train an adapter that scores its own sentences",
    "calibrate": "fit a scorer's confidences to ratings",
    "evaluate": "measure a scorer against ratings",
    "reproduce": "run the paper's whole pipeline",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="lovec", description="Show each sentence of an answer with a confidence from 0 to 1."
    )
    parser.add_argument("--version", action="version", version=f"lovec {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(given[:1]).command
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell(f"warning: {message}")
            import_module(f"lovec.cli.{command}").main(given[1:])
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has gone, as `head` does. Spare it the flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (LovecError, OSError) as error:
        tell_error(error)
        return 2 if isinstance(error, InputError) else 1
    return 0
