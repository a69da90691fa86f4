"""A BM25 retriever over encyclopedia articles, for the retrieval benchmark."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from lovec.data.questions import read_evidence
from lovec.errors import needs_extra
from lovec.text.sentences import split_sentences
from lovec.types.passage import Passage

with needs_extra("eval"):
    import bm25s
    from bm25s.stopwords import STOPWORDS_EN_PLUS

_REQUEST_WORDS = "bio biography could explain facts give know list overview paragraph tell write"
_STOPWORDS = [*STOPWORDS_EN_PLUS, *_REQUEST_WORDS.split()]
_PASSAGE_CHARACTERS = 500
_TITLE_WEIGHT = 3


def read_articles(file: Path) -> dict[str, str]:
    """Each entity's article, from a file of `entity` and `evidence`."""
    return {name: row.evidence for name, row in read_evidence(file).items() if row.evidence}


class BM25Retriever:
    """Cuts articles into passages of whole sentences, and finds the `k` best for a query."""

    def __init__(self, articles: Mapping[str, str], k: int) -> None:
        self.passages = [p for title, text in articles.items() for p in _passages(title, text)]
        self.k = min(k, len(self.passages))
        texts = [_indexed(passage) for passage in self.passages]
        self._index = bm25s.BM25()
        self._index.index(_tokenize(texts), show_progress=False)

    def __call__(self, query: str) -> list[Passage]:
        (places,), (scores,) = self._index.retrieve(
            _tokenize([query]), k=self.k, show_progress=False
        )
        return [self.passages[i] for i, score in zip(places, scores, strict=True) if score > 0]


def _indexed(passage: Passage) -> str:
    """A title counts several times, and more so in an article's opening, which sums it up."""
    weight = _TITLE_WEIGHT * (3 if passage.metadata["start"] == 0 else 1)
    return f"{passage.metadata['title']} " * weight + passage.text


def _tokenize(texts: list[str]) -> list[list[str]]:
    tokens: list[list[str]] = bm25s.tokenize(
        texts, stopwords=_STOPWORDS, return_ids=False, show_progress=False
    )
    return tokens


def _passages(title: str, text: str) -> Iterator[Passage]:
    """Passages after the first start with the title, since they may only say "he" or "it"."""
    start = 0
    ends = [end for _, end in split_sentences(text)]
    for end in ends:
        if end - start >= _PASSAGE_CHARACTERS or end == ends[-1]:
            body = " ".join(text[start:end].split())
            yield Passage(
                f"{title}: {body}" if start else body,
                id=f"{title}#{start}",
                metadata={"title": title, "start": start},
            )
            start = end
