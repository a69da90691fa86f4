"""Search by words: BM25 on stems, in a Tantivy index in memory."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import tantivy
from tantivy import Filter, Occur, Query

_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
"""In Thai, Japanese, Chinese and Korean, each character counts as a word."""

_QUESTION_WORDS = (
    "am any can could did do does had has have how i me my our s should so t us we were what when "
    "where which who why would you your"
)
_MOST_TERMS = 64


class Keywords:
    """Numbered texts, which can be added and removed without a rebuild."""

    def __init__(self) -> None:
        fields = tantivy.SchemaBuilder()
        fields.add_integer_field("number", stored=True, indexed=True)
        fields.add_text_field("text", tokenizer_name="stems", index_option="freq")
        self._schema = fields.build()
        self._stems = (
            tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
            .filter(Filter.lowercase())
            .filter(Filter.stopword("english"))
            .filter(Filter.custom_stopword(_QUESTION_WORDS.split()))
            .filter(Filter.ascii_fold())
            .filter(Filter.stemmer("english"))
            .build()
        )
        self._index = tantivy.Index(self._schema)
        self._index.register_tokenizer("stems", self._stems)
        self._index.config_reader("manual")

    def update(self, added: Mapping[int, str], removed: Iterable[int]) -> None:
        writer = self._index.writer(num_threads=1)
        for number in removed:
            writer.delete_documents_by_term("number", number)
        for number, text in added.items():
            writer.add_document(tantivy.Document(number=number, text=_spaced(text)))
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()

    def search(self, query: str, most: int) -> dict[int, float]:
        """The scores of the best texts. The query is words alone: it has no syntax."""
        stems = list(dict.fromkeys(self._stems.analyze(_spaced(query))))[:_MOST_TERMS]
        terms = [Query.term_query(self._schema, "text", stem, "freq") for stem in stems]
        searcher = self._index.searcher()
        any_term = Query.boolean_query([(Occur.Should, term) for term in terms])
        hits = searcher.search(any_term, most, count=False).hits
        return {searcher.doc(address)["number"][0]: score for score, address in hits}


def _spaced(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
