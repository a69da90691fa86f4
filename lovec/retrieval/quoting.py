"""Finding the quote behind a sentence that is reworded or translated."""

from lovec.errors import ModelLoadError
from lovec.text.quotes import best_quotes, quotes_in, terms
from lovec.types.statement import Evidence, Statement


def requoted(statement: Statement, question: str) -> Statement:
    """Return a statement with its evidence picked by meaning, if that lacks most of its words.

    Evidence that the scorer itself named stays. So does any, if the encoder can't be loaded.
    """
    from lovec.retrieval.readers import relevance  # `import lovec` must not load numpy.

    text, passages, old = statement.text, statement.sources, statement.evidence
    words = set(terms(text))
    is_weak = old and len(words.intersection(terms(old.quote))) < len(words) / 2
    if not (old and is_weak):
        return statement
    places = best_quotes(text, question, passages)
    quotes = [(passages[i], quotes_in(passages[i].text)[j]) for i, j in places]
    if [(old.passage, old.quote)] != [(passage, quote.text) for passage, quote in quotes[:1]]:
        return statement
    try:
        passage, quote = max(quotes, key=lambda pair: relevance(text, pair[1].prose))
    except ModelLoadError:
        return statement
    return statement.model_copy(update={"evidence": Evidence(quote=quote.text, passage=passage)})
