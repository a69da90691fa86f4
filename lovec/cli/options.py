"""The flags that ask, tag, chat and serve share, and what they load."""

import argparse
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from lovec.cli.terminal import read_input
from lovec.documents.files import SUFFIXES
from lovec.documents.folder import EMBEDDING_MODEL, FolderRetriever
from lovec.errors import InputError
from lovec.loading.engines import Engine
from lovec.model import ConfidenceLM
from lovec.retrieval.adaptive import AdaptiveRAG
from lovec.retrieval.events import Search
from lovec.retrieval.queries import last_questions
from lovec.text.prompts import Prompt, to_messages
from lovec.text.sentences import split_sentences
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage, to_passages
from lovec.types.records import read_text
from lovec.types.statement import check_threshold

_DOCUMENTS = (".md", ".txt", ".html", ".htm", ".pdf", ".docx", ".doc", ".rtf", ".csv", ".json")
_SENTENCES_SEARCHED = 8


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """A parser with the flags that choose the model and the documents."""
    parser = argparse.ArgumentParser(prog=f"lovec {command}", description=description)
    add_model(parser)
    add = parser.add_argument
    add("--docs", metavar="FOLDER", help="documents to go by: PDF, Office, HTML, Markdown and more")
    add("--keywords-only", action="store_true", help="search --docs without an embedding model")
    return parser


def add_model(parser: argparse.ArgumentParser) -> None:
    """The flags that `load_model` reads."""
    add = parser.add_argument
    add("--model", help="lovec-3b (the default), lovec-360m, a folder or a Hub id")
    add("--url", help="an OpenAI-compatible API that serves --model; key: $LOVEC_URL_API_KEY")
    add("--scorer", help="evidence, consistency, lovec-3b, or another scorer's name or folder")
    add("--backend", choices=get_args(Engine), help="the engine of a model in this process")
    add("--device", help="where models run, such as cpu or cuda (default: the best one)")


def load_model(args: argparse.Namespace) -> ConfidenceLM:
    """The model and scorer that the flags name."""
    if args.url is None:
        return ConfidenceLM.from_pretrained(
            args.model, scorer=args.scorer, backend=args.backend, device=args.device
        )
    if args.backend:
        raise InputError("--backend is for a model in this process, so it can't go with --url.")
    if not args.model:
        raise InputError("--url needs --model, the model's name on that server.")
    return ConfidenceLM.from_server(
        args.url, args.model, scorer=args.scorer, device=args.device, api_key=url_key()
    )


def url_key() -> str | None:
    """The API key for the server at `--url`."""
    return os.getenv("LOVEC_URL_API_KEY")


def add_writing(parser: argparse.ArgumentParser, tokens: int = 256) -> None:
    """The flags of commands that write answers. `tokens` is the default that their help names."""
    add, limit = parser.add_argument, f"{tokens}, or a server's own limit"
    add("--max-new-tokens", type=int, metavar="N", help=f"default: {limit}")
    add("--temperature", type=float, help="default: 0, greedy")
    add("--threshold", type=float, metavar="0..1", help="the support that --docs must give")
    add("--decline-message", metavar="TEXT", help="what to say if --docs lacks the answer")


def add_printing(parser: argparse.ArgumentParser) -> None:
    """The flags of commands that print answers."""
    add = parser.add_argument
    add("--context", action="append", metavar="TEXT|FILE", help="a passage; repeatable")
    add("--json", action="store_true", help="print an answer as one JSON object")
    add(
        "--min-confidence",
        type=float,
        default=0.0,
        metavar="0..1",
        help="leave out sentences with less confidence than this",
    )


def positive(text: str) -> int:
    """An argparse type."""
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def decoding(args: argparse.Namespace) -> dict[str, Any]:
    """The checked keyword arguments of `generate`."""
    return Decoding.among(vars(args)).given


def read_question(args: argparse.Namespace, text: str | None = None) -> str:
    """The checked question. Of it, `text` and the passages, one may be `-`: the standard input."""
    if [args.question, text, *(args.context or ())].count("-") > 1:
        raise InputError("Standard input can hold only one of the question, a text and a passage.")
    is_piped = args.question == "-"
    question: str = read_input("the question as an argument").strip() if is_piped else args.question
    to_messages(question)
    return question


def read_context(given: Sequence[str] | None) -> tuple[Passage, ...]:
    """The passages of `--context`. A file's name stands for its text, and `-` for the input."""
    return to_passages([_passage(text) for text in given or ()])


def _passage(text: str) -> str | Passage:
    if text == "-":
        return read_input("the passage as an argument")
    if os.path.isdir(text):
        raise InputError(f"{text} is a folder. To search it, use --docs.")
    if not os.path.exists(text):
        if text.lower().endswith(_DOCUMENTS) and len(text.split()) <= 4:
            raise InputError(f"There is no file {text}. To use that name as the passage, pipe it.")
        return text
    from lovec.documents.reading import read_document

    file = Path(text)
    is_document = file.suffix.lower() in SUFFIXES
    pages, problem = read_document(file) if is_document else ({None: read_text(file)}, None)
    if problem:
        warnings.warn(problem, stacklevel=1)
    content = "\n\n".join(pages.values())
    if not content.strip():
        raise InputError(f"{file} has no text.")
    return Passage(content.strip(), metadata={"source": text})


def warn_if_file(text: str, flag: str) -> None:
    if os.path.isfile(text):
        warnings.warn(f"{text} is taken as text. To read that file, use {flag}.", stacklevel=1)


@dataclass(frozen=True)
class Setup:
    """A model, and the documents if there are any."""

    lm: ConfidenceLM
    answerer: ConfidenceLM | AdaptiveRAG
    documents: FolderRetriever | None = None

    @classmethod
    def load(cls, args: argparse.Namespace) -> Self:
        """Check the flags, and load the model last, since that takes longest."""
        flags = {name: value for name, value in vars(args).items() if value is not None}
        grounding = {key: flags[key] for key in ("threshold", "decline_message") if key in flags}
        check_threshold(flags.get("min_confidence", 0), "--min-confidence")
        check_threshold(flags.get("threshold", 0), "--threshold")
        if args.docs is None and (grounding or args.keywords_only):
            raise InputError("--threshold, --decline-message and --keywords-only need --docs.")
        embeddings = None if args.keywords_only else EMBEDDING_MODEL
        documents = (
            None
            if args.docs is None
            else FolderRetriever(args.docs, embeddings=embeddings, device=args.device)
        )
        lm = load_model(args)
        if "max_new_tokens" in args:  # A command that writes loads the writer before it starts.
            _ = lm.model
        if documents is None:
            return cls(lm, lm)
        return cls(lm, AdaptiveRAG(lm, documents, grounded=True, **grounding), documents)

    def passages_for(self, prompt: Prompt, text: str, given: Sequence[Passage]) -> list[Passage]:
        """What to check a given text against: with the best passage for its first sentences."""
        if self.documents is None:
            return list(given)
        earlier, question = last_questions(to_messages(prompt))
        with Search(self.documents, str, question).reporting():
            passages = [*given, *self.documents(question, earlier=earlier)]
            for start, end in split_sentences(text)[:_SENTENCES_SEARCHED]:
                passages += self.documents(text[start:end])[:1]
        if not passages:
            raise InputError("Nothing in the documents bears on this question or text.")
        return passages
