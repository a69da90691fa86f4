"""Ranking passages by meaning, by words (BM25, in Tantivy) and by exact identifiers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import tantivy
from tantivy import Filter, Occur, Query

from lovec.types.passage import Passage

WORDS_WEIGHT = 0.15
"""What a point of BM25 adds to a score, whose unit is a standard deviation of the cosines."""

IDENTIFIER_WEIGHT = 4.0
"""What an identifier adds if one passage has it. If n have it, each gains 1/√n of this."""

_WORD = re.compile(r"(?<!\w)(?:--)?\w++(?:[-.]\w++)*+(?:\+\+|#)?", re.ASCII)
_IS_IDENTIFIER = re.compile(r"[a-zA-Z]-?\d|\d-?[a-zA-Z]|\d{4}|\d\.\d|\w_\w|^--|[+#]$|^[A-Z]{2,6}$")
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
    .build()
)
_KEYWORD_HITS = 300


def searched_text(passage: Passage) -> str:
    """Return what search sees of a passage: what a writer sees, without the targets of links."""
    return _LINK_TARGET.sub("", passage.full_text)


class Index:
    """Texts that can be searched. It never changes, so threads can share it.

    Args:
        vectors: One of length 1 for each text, or none at all.
    """

    def __init__(self, texts: Sequence[str], vectors: Sequence[np.ndarray]) -> None:
        self._size, self._vectors = len(texts), np.array(vectors, np.float32)
        self._holders: dict[str, list[int]] = defaultdict(list)
        index = tantivy.Index(_SCHEMA)
        index.register_tokenizer("stems", _STEMS)
        index.config_reader("manual")
        writer = index.writer(num_threads=1)
        for number, text in enumerate(map(_spaced, texts)):
            writer.add_document(tantivy.Document(number=number, text=text))
            for identifier in _identifiers(text):
                self._holders[identifier].append(number)
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def scores(self, query: str, vector: np.ndarray | None) -> np.ndarray:
        """Return each text's score for a query, which has no syntax, and for its vector.

        Without a vector, a text that shares no word with the query scores minus infinity.
        """
        scores, query = np.zeros(self._size), _spaced(query)
        terms = [
            Query.term_query(_SCHEMA, "text", s, "freq") for s in sorted(set(_STEMS.analyze(query)))
        ]
        any_term = Query.boolean_query([(Occur.Should, term) for term in terms])
        for bm25, address in self._searcher.search(any_term, _KEYWORD_HITS, count=False).hits:
            scores[self._searcher.doc(address)["number"][0]] = WORDS_WEIGHT * bm25
        for holders in filter(None, map(self._holders.get, sorted(_identifiers(query)))):
            scores[holders] += IDENTIFIER_WEIGHT / len(holders) ** 0.5
        if vector is None:
            return np.where(scores > 0, scores, -np.inf)
        cosines = self._vectors @ vector
        return np.asarray(scores + (cosines - cosines.mean()) / (cosines.std() + 1e-6))


def _identifiers(text: str) -> set[str]:
    """Codes, versions, flags and names such as `C++` and `IT`, in one spelling: `K-21` is `k21`."""
    words = filter(_IS_IDENTIFIER.search, _WORD.findall(text))
    return {re.sub(r"(?<!\d)[-.]|[-.](?!\d)", "", word).lower() for word in words}


def _spaced(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
