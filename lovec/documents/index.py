"""Ranking passages by meaning, by words (BM25, in Tantivy) and by exact identifiers."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tantivy
from tantivy import Document, Filter, Occur, Query

from lovec.types.passage import Passage

if TYPE_CHECKING:
    from lovec.documents.embeddings import Embedder

WORDS_WEIGHT = 0.4
"""What a point of BM25 adds for a query of one word. For n words, it adds 1/√n of this.

A score's unit is a standard deviation of the cosines.
"""

IDENTIFIER_WEIGHT = 4.0
"""What an identifier adds if one passage has it. If n have it, each gains 1/√n of this."""

EARLIER_WEIGHT = 0.4
"""The share of a follow-up's score that comes from reading it with the message before."""

_WORD = re.compile(r"(?<!\w)(?:--)?\w++(?:[-.]\w++)*+(?:\+\+|#)?", re.ASCII)
_IS_IDENTIFIER = re.compile(r"[a-zA-Z]-?\d|\d-?[a-zA-Z]|\d{4}|\d\.\d|\w_\w|^--|[+#]$|^[A-Z]{2,6}$")
_OPERATOR = re.compile(r"(?<!=)(?:[~!<>=^%*+|&:]==?|[-=]>)(?!=)|&&")
_LINK_TARGET = re.compile(r"(?<=\])\([^()\s]*\)")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
"""In Thai, Japanese, Chinese and Korean, each character counts as a word."""

_QUESTION_WORDS = (
    "am any can could did do does had has have how i me my our s should so t us we were what when "
    "where which who why would you your"
)
_STEMS = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(Filter.remove_long(60))
    .filter(Filter.lowercase())
    .filter(Filter.stopword("english"))
    .filter(Filter.custom_stopword(_QUESTION_WORDS.split()))
    .filter(Filter.ascii_fold())
    .filter(Filter.stemmer("english"))
    .build()
)
_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_integer_field("number", stored=True)
    .add_text_field("text", tokenizer_name="stems", index_option="freq")
    .add_text_field("identifiers", tokenizer_name="raw", index_option="basic")
    .build()
)
_KEYWORD_HITS = 300


class Index:
    """Passages that can be searched. It never changes, so threads can share it.

    Args:
        passages: Each is searched as a writer sees it, but without the targets of links.
        embedder: None for a search by words and identifiers alone.
    """

    def __init__(self, passages: Sequence[Passage], embedder: "Embedder | None") -> None:
        self.passages, self.embedder = passages, embedder
        texts = [_LINK_TARGET.sub("", passage.full_text) for passage in passages]
        if embedder:
            self._vectors = np.array(embedder.documents(texts), np.float32)
            self._centre = self._vectors.mean(0)  # What all passages share tells none apart.
            self._vectors -= self._centre
            self._vectors /= np.linalg.norm(self._vectors, axis=1, keepdims=True) + 1e-6
        index = tantivy.Index(_SCHEMA)
        index.register_tokenizer("stems", _STEMS)
        index.config_reader("manual")
        writer = index.writer(num_threads=1)
        for number, text in enumerate(map(_spaced, texts)):
            writer.add_document(Document(number=number, text=text, identifiers=_identifiers(text)))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def search(self, query: str, earlier: str) -> Iterator[Passage]:
        """Yield copies of the passages with their scores, best first.

        Without an embedder, only those that share a word with `query` or `earlier` are found.
        """
        scores = self._scores(query)
        if earlier:
            scores += EARLIER_WEIGHT * (self._scores(f"{earlier} {query}") - scores)
        for n in (-scores).argsort(kind="stable"):
            if self.embedder or scores[n] > 0:
                yield self.passages[n].model_copy(update={"score": float(scores[n])}, deep=True)

    def _scores(self, query: str) -> np.ndarray:
        scores = np.zeros(len(self.passages))
        for score, address in self._searcher.search(self._keywords(query), _KEYWORD_HITS).hits:
            scores[self._searcher.doc(address)["number"][0]] = score
        if self.embedder:
            cosines = self._vectors @ (self.embedder.query(query) - self._centre)
            scores += (cosines - cosines.mean()) / (cosines.std() + 1e-6)
        return scores

    def _keywords(self, query: str) -> Query:
        """A Tantivy query for any of the words and identifiers, each with its weight."""
        stems = sorted(set(_STEMS.analyze(_spaced(query))))
        words = [Query.term_query(_SCHEMA, "text", stem, "freq") for stem in stems]
        terms = [Query.boost_query(word, WORDS_WEIGHT / len(words) ** 0.5) for word in words]
        for name in _identifiers(_spaced(query)):
            weight = IDENTIFIER_WEIGHT / max(self._searcher.doc_freq("identifiers", name), 1) ** 0.5
            exact = Query.term_query(_SCHEMA, "identifiers", name, "basic")
            terms.append(Query.const_score_query(exact, weight))
        return Query.boolean_query([(Occur.Should, term) for term in terms])


def _identifiers(text: str) -> list[str]:
    """Codes, versions, flags, and such as `C++`, `IT` and `~=`, in one spelling: K-21 is `k21`."""
    words = [*filter(_IS_IDENTIFIER.search, _WORD.findall(text)), *_OPERATOR.findall(text)]
    return sorted({re.sub(r"(?<!\d)[-.]|[-.](?!\d)", "", word).lower() for word in words})


def _spaced(text: str) -> str:
    """The text with plain letters for wide ones, and spaces in the scripts that have none."""
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
