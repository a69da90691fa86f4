"""Quotations, brackets, inline code and formulas. No sentence ends inside one."""

import regex

_REACH = 600  # An opening mark that is not closed within so many characters encloses nothing.

_PRICE = r"[\d,.]{0,20}\d(?: [a-z]{2}|\.[^\d$])"
_NOT_PROSE = r"(?![a-z\d]\. [A-Z][a-z ])"  # Two prices are no formula.
_KINDS = [  # What opens one, one step through it, and what closes it.
    (r"(?<!`)`++", r"[^`]", r"`+"),
    (r"\$\$", r"[^$]", r"\$\$"),
    (rf"(?<![A-Za-z\d\\])\$(?!\s|{_PRICE})", rf"{_NOT_PROSE}[^$]", r"(?<=\S)\$(?!\d)"),
    (r"(?<![A-Za-z\d\\]|\d )\$ ", rf"{_NOT_PROSE}[^$]", r"(?<= )\$(?! ?\d)"),
    (r"\\[(\[]", r"[^\\]|\\[^()\[\]]", r"\\[)\]]"),
    (r"[\[(](?=-?[\w.∞]{1,8}, ?[-+]?[\w.∞]{1,8}[\])])", r"[^\])]", r"[\])]"),  # An interval.
    (r"<sup>", r"[^<]", r"</sup>"),
    (r"(?<!:-?)\(", r"[^()]|\([^()]{0,80}+(?:\)|\Z)", r"\)"),
    (r"\[", r"[^\[\]]|\[[^\[\]]{0,80}+(?:\]|\Z)", r"\]"),
    (r"""(?<![\p{Latin}\p{Cyrillic}\p{Hebrew}\p{N}.,!?')])"(?=\S)""", r'[^"]', r'(?<=\S)"'),
    # An apostrophe looks the same, so a single quotation counts only if it ends in punctuation.
    (r"(?<!\S)['‘](?=\p{L})", r"[^'‘’]|(?<=\w)['’](?=\w)", r"(?<=[.,!?])['’]"),
    (r"„", r"[^„“”]", r"[“”]"),
    (r"(?<!\S)»(?=\w)", r"[^«»]", r"«"),
    *((a, f"[^{a}{b}]", b) for a, b in zip("“«「『（《【", "”»」』）》】", strict=True)),
]
_CLOSED = regex.compile("|".join(f"{a}(?:{step}){{0,{_REACH}}}+{b}" for a, step, b in _KINDS))
_CLOSED_OR_OPEN = regex.compile(
    "|".join(rf"{a}(?:{step}){{0,{_REACH}}}+(?:{b}|(?P<open>\Z))" for a, step, b in _KINDS)
)
_INNER_MARK = regex.compile(
    r"""[\p{Sentence_Terminal}…;](?![.!?。！？ \xa0\u202f*_"'’”“»«」』)）]{0,9}\Z)"""
    r"(?!(?<=\.)(?:\$\$?|\\[)\]])\Z)"
    r"|(?<=[\p{Thai}\p{Extended_Pictographic}]\ufe0f?) "
)


def mask_enclosed(paragraph: str) -> str:
    """The paragraph with a comma for each enclosed mark that could end a sentence.

    One that comes last in a quotation, an aside or a formula stays: it may end the outer sentence.
    """
    return str(_CLOSED.sub(lambda enclosed: _INNER_MARK.sub(",", enclosed[0]), paragraph))


def first_open(paragraph: str) -> int | None:
    """Where the first enclosure starts that more text could still close."""
    found = _CLOSED_OR_OPEN.finditer(paragraph)
    return next((match.start() for match in found if match["open"] is not None), None)
