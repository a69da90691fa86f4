"""Where sentences meet in a paragraph. Each cut depends on its sentence and the next word alone."""

from collections.abc import Iterator

import regex

from lovec.text.enclosures import mask_enclosed
from lovec.text.layout import MARKER
from lovec.text.periods import STARTER, ends_sentence

_LOOK_BACK = 60

_EMOJI = (
    r"(?:(?![©®™])[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}✓✗]"
    r"|[\ufe0f\u200d\U000e0020-\U000e007f]|:[a-z_]{2,30}:|[:;]-?[)D](?!\w))"
)
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_BRACKET = r"\[(?:[^\[\]]|\[[^\[\]]{1,20}\]){1,200}+\]"
_TARGET = r"\((?:[^() ]|\([^() ]*+\)){1,600}+\)"
_CITATION = (
    rf"{_BRACKET}(?:{_TARGET})?+|[⁰¹²³⁴-⁹]++(?:[,˒⁻–-][⁰¹²³⁴-⁹]++)*+|[†‡]|\^\d++\^?|\^{_BRACKET}"
    r"|\(\d[\d,–-]{0,20}\)"
    r"| ?(?:【[^【】]{0,80}\d[^【】]{0,80}】|<sup>[^<]{1,200}</sup>|\\cite\w?\{[^{}]{1,200}\})"
    # After a space, only what looks like a source, and is not the next sentence's subject.
    rf"| (?:(?=\[[^\]]{{0,80}}\d|\[(?i:source|citation|ref|doc)){_BRACKET}(?:{_TARGET})?+"
    rf"|\({_BRACKET}{_TARGET}\)|\((?i:sources?|see|quelle|fuente)\b[^()]{{1,200}}(?<!\.)\)"
    r"|\(\p{Lu}[^()]{1,200}\d[a-z]?\))(?! \p{Ll}+\b)"
)
_CLOSER = (
    r"""["'’”»」』)）]|[“«](?!\w)(?<! .)|[ \xa0\u202f]»(?!\w)"""
    r"|(?<=\.)(?:\$\$?(?!\w)|\\[)\]])"  # A formula may hold its sentence's period.
)
_END = regex.compile(
    r"(?P<mark>(?:[\p{Sentence_Terminal}…།]|(?<=\p{Greek})[;\u037e])++)"
    rf"(?:(?P<closer>{_CLOSER})|[*_~]{{1,3}}+(?!\w)|</\w{{1,6}}>|<br ?/?>)*+"
    r"(?:(?<=\p{Ll}{3}\.)\d{1,2}(?:[,–-]\d{1,2})*(?= \p{Lu}))?"
    rf"(?:(?P<cited>{_CITATION})|(?<=\])(?:[,–-](?= ?\[)|: ?\d[\d–-]{{0,9}}+)"
    rf"| ?(?P<emoji>{_EMOJI})++|[*_]++(?!\w))*+"
    rf"|(?<=\w ?){_EMOJI}++(?= {STARTER})"
    r"|(?P<thai>(?<=\p{Thai})(?= \p{L}))"
    r"|(?P<item>(?= (?:•|\d{1,2}\.?\)) ))"
)
_NEXT = regex.compile(
    r"""(?P<gap>\s*+)(?P<opening>(?:[^\w\s=×÷/,;:|.…)\]}]|_|(?<=[-–—•«#>]) ){0,12}+)"""
    r"(?P<word>\w[\w.]{0,40})?"
)
_GOES_ON = regex.compile(r"""[=×÷≈≤≥,;:|)\]}、，]|[+*/<] |\.(?!\w)""")
_RUNS_ON = regex.compile(
    rf"(?<=\p{{Ll}}{{2}}[.!?]){STARTER}(?![.(/=])|(?<=[!?\]]|{_UNSPACED}\.){_UNSPACED}"
)
_HTML_BREAK = regex.compile(r"<br|</(?:p|li|div|h\d)>")
_QUOTATIVE = regex.compile(r"[とっのをが的]|이?라[고며는]|하고")
_EXCLAIMED_NAME = regex.compile(r"(?:Yahoo|Jeopardy|Wham|Panic)\Z")
_FIRST_ITEM = regex.compile(r"(?:: 1|(?<=: 1\. .*)[,;] \d)\Z")
_STEP = regex.compile(r"\W*(?:Step|Schritt|Paso|Étape|Passo|Шаг) \d+")
_PUNCTUATION = regex.compile(r"""["“”„«»`*<>]|(?<!\w)['‘]|[(\[](?![^()\[\]]*[)\]])""")
_STARTER = regex.compile(STARTER)

# Thai has no period. A space ends a sentence, but also sets off names, numbers and clauses.
_THAI_END = regex.compile(r"(?:ครับ|ค่ะ|คะ|จ้ะ)\Z")
_THAI_CLAUSE = regex.compile(
    r"\p{Thai}{20}(?: [\d,.]+ \p{Thai}+)?(?<!ๆ|ฯ|ได้แก่|เช่น|คือ|ว่า|ชื่อ|โดย|และ)\Z"
)
_THAI_START = regex.compile(
    r"(?!และ|หรือ|แต่|ซึ่ง|โดย|เพราะ|เพื่อ|ที่|เช่น|ได้แก่|คือ|เป็น|จึง|ทำให้|รวม|พร้อม|เนื่อง|ใน|ของ)\p{Thai}{15}"
)


def cuts(paragraph: str) -> Iterator[int]:
    """The end of each sentence but the last. Citations and emoji go with the one they follow."""
    text = mask_enclosed(paragraph).replace("\r", " ").replace("\n", " ")
    start, marker = 0, MARKER.match(text)
    for end in _END.finditer(text):
        body = marker.end() if marker else start
        if end.start() < body:
            continue
        if end["item"] is not None:
            is_cut = bool(marker and ("•" if text[end.end() + 1] == "•" else ")") in marker[0])
        else:
            is_cut = _is_cut(text, body, end)
        if is_cut:
            yield (start := end.end())
            marker = MARKER.match(text, start)


def _is_cut(text: str, start: int, end: "regex.Match[str]") -> bool:
    before = text[max(start, end.start() - _LOOK_BACK) : end.start()].lstrip()
    after = _NEXT.match(text, end.end())
    mark, word, following = end["mark"], after["word"] or "", after.end("gap")
    if end["thai"] is not None:
        is_clause = _THAI_CLAUSE.search(before) and _THAI_START.match(text, following)
        return bool(is_clause or _THAI_END.search(before))
    if not mark:  # An emoji in place of a period.
        return any(map(str.isalnum, before))
    if _HTML_BREAK.search(end[0]):
        return not _GOES_ON.match(text, following)
    if _GOES_ON.match(text, following) or (end["closer"] and _QUOTATIVE.match(text, following)):
        return False
    if end["closer"] in (")", "）") and not _is_aside(text, start):
        return bool(_STARTER.match(word))
    if mark[-1] not in ".!?…;":
        return not (mark == "．" and before[-1:].isdigit())
    if mark == "!" and _EXCLAIMED_NAME.search(before) and not _STARTER.match(word):
        return False
    if not after["gap"] and not end["emoji"]:
        return bool(_RUNS_ON.match(text, following))
    is_lower = word[:1].islower() and word.islower() and not _is_set_off(after["opening"], word)
    if end["closer"]:
        return not (is_lower or after["opening"] == "(" or after["opening"][:1] in ("—", "–"))
    if mark[-1] == "…":
        return word[:1].isupper() and word != "I"
    if mark[-1] != ".":
        return not is_lower
    if before.endswith("et al"):
        return word[:1].isupper() and not after["opening"].startswith("(")
    if _STEP.fullmatch(before) or (_FIRST_ITEM.search(before) and not _STARTER.match(word)):
        return False
    if (end["cited"] or end["emoji"]) and not is_lower:
        return True
    if not word or (not is_lower and any(sign in after["opening"] for sign in "`$\\[")):
        word = "Xxx"  # Code, a formula or a link counts as a capitalised word.
    plain = _PUNCTUATION.sub("", before + mark[:-1])
    return ends_sentence(plain, word, is_lower=is_lower)


def _is_set_off(opening: str, word: str) -> bool:
    """Code and formulas keep their case at the start of a sentence, and Georgian has one case."""
    return any(mark in opening for mark in "`$\\") or "\u10d0" <= word[0] <= "\u10ff"


def _is_aside(text: str, start: int) -> bool:
    """Whether the sentence starts with a parenthesis, which may then be all of it."""
    return text[start : start + 8].lstrip(" *_").startswith(("(", "（"))
