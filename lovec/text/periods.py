"""Whether a period ends a sentence, or only an abbreviation or an ordinal.

sentencex knows the abbreviations, but must be told the language, and an answer may mix several.
So its English rules decide before a capital, and the lists of several languages elsewhere.
"""

from functools import lru_cache

import regex
import sentencex

STARTER = (
    r"(?:The|This|That|These|Those|There|They|Their|It|Its|He|She|We|You|Your|If|In|But|However"
    r"|Let|Here|What|How|Now|Then)\b"
)
"""English words that are seldom capitalised except at the start of a sentence."""

_LANGUAGES = ("en", "de", "es", "fr", "it", "pt", "nl", "pl", "ru", "el")
_NUMBERED = regex.compile(
    r"(?i)vols?|ch|chap|sect?|para|p[pgt]|eq[ns]?|figs?|tab|refs?|nos|art|ed|ver|rev|op|ext?|est"
    r"|pop|avg|max|min|rs|tel|thm|def|рис|табл|гл|\w+str"
)

# Abbreviations that come before a name or a noun, which English rules would cut off.
_LEADING = regex.compile(
    r"(?<![\w.'’])(?:vs|v|cf|viz|approx|incl|excl|esp|feat|e\.g|i\.e|Mr|Mrs|Ms|Dr|Prof"
    r"|Mio|Mrd|Tsd|Nr|Hr|Fr|[Bb]zw|[Vv]gl|ca|ggf|evtl|inkl|zzgl|sog|bspw|geb|hl|Hl|med|Dipl|Ing"
    r"|Phys|Biol|Proc|Natl|Acad|Appl|Mol|Clin|Engl|Annu"
    r"|engl|lat|dt|z\. ?B|u\. ?a|d\. ?h|z\. ?T|v\. ?a|\d n|\d v"
    r"|Sra|Srta|Sres|Dra|Dña|Lic|Av|Avda|Sta|Sto|EE|ej|aprox|Profa|Exmo|MM|Mme|Mlle|Pr|Ste|av|apr"
    r"|p\. ?ex|[Dd]ott|[Dd]ott\.ssa|[Ss]ig|[Ss]ig\.ra|[Aa]vv|prof|dr|mr|dhr|mevr|bijv|o\.a"
    r"|ul|im|św|np|tzw|m\.in|tzv|např|t\.ex|bl\.a|f\.eks|Doç|Jl|TP"
    r"|ул|им|св|проф|акад|см|напр|оз|пос|вул|т\. ?е|т\. ?к|(?<!\d ?)[гмр]|κ|π\.χ|Αγ|δηλ"
    r"|डॉ|प्रो|श्री|पं|ডা|ড|[دأ]|(?![IA-Z])\p{Lu})\Z"
)
# Abbreviations that come last in their phrase.
_TRAILING = regex.compile(
    r"(?<!\w)(?:[ad]\. ?C|J\.-C|Chr|usw|т\. ?[дп]|н\. ?э|[πμ]\.Χ|No|OK|Ok|Sun|Man|Ed|Max|Art|Mar"
    r"|(?i:vitamin|hepatitis|war|option|plan|type|grade|class|group|appendix"
    r"|(?:answer|choice|option|grade) is|(?:written|coded|implemented) in) [A-Z]"
    r"|\d{1,3} [WKVALCFJN])\Z"
)
_ORDINAL = regex.compile(
    r"(?:(?<!\bI )\b(?i:am|im|vom|zum|zur|beim|ins|de[mnrs]|die|das|(?:sein|ihr|ein|jed)e[mnrs]?)"
    r"|\d\. (?:und|bis|oder)) \d{1,3}\Z|\b(?:Prof|Dr)\. \w{1,3}\.?(?<=rer|nat)\Z"
)
_AFTER_ORDINAL = regex.compile(
    r"(?:Januar|Februar|März|April|Mai|Ju[nl]i|August|Oktober|(?:Sept|Nov|Dez)ember"
    r"|Jan|Feb|Aug|Sept?|Okt|Nov|Dez|Jahrhunderts?|Jh|Weltkrieg\w*|Platz|Auflage|Klasse|Bundesliga|Dünya)\b"
)
_ENGLISH = regex.compile(r"(?i)\b(?:the|and|it|were|with|that|this|they|not|from)\b")
_THAI = regex.compile(r"(?<!\p{Thai})\p{Thai}{1,4}\Z")
_SUM = regex.compile(r"(?:Mio|Mrd|Tsd) (?:Der|Die|Das|Dies\w*|Er|Sie|Es|Eine?|Im|Am|Da\w+)")
_TIME = regex.compile(
    r"[ap]\.m (?:[ECMP][SD]?T|GMT|UTC|CES?T|BST|Eastern|Pacific|[A-Z][a-z]{2,5}day)\b"
    r"|(?:ss?|[Ss][eé]c|[Ss]ig) [IVX]{2,5}\b"
)
_ROMAN = regex.compile(r"[IVX]{1,5}")
_AFTER_RULER = regex.compile(r"(?:Er|Sie|Es|Seine?|Ihre?|Diese[rs]?|Il|Elle|Son|Sa|Su|Él|Ella)\b")
_PLAIN_WORD = regex.compile(
    r"[a-z]{4,}|[A-Z][a-z]{4,}|it|up|too|one|two|big|new|old|use|run|now|out|off|way|day|all|you"
)
_LAST_WORD = regex.compile(r"(?r)[\w.'’°-]*\Z")
_STARTER = regex.compile(STARTER)


def ends_sentence(before: str, word: str, *, is_lower: bool) -> bool:
    """Whether a sentence ends at the period between `before` and `word`.

    Args:
        is_lower: Whether `word` is written as it would be inside a sentence.
    """
    last = _LAST_WORD.search(before)[0]
    if last.endswith(".") or not last:  # An ellipsis, or a period after a bracket or a symbol.
        is_ellipsis = before.rstrip().endswith(".")
        return _sentencex_cuts("en", before, word) if is_ellipsis else not is_lower
    if _THAI.search(last) or _TIME.match(f"{last} {word}"):
        return False
    if _ROMAN.fullmatch(before):
        return bool(_STARTER.match(word))
    if _SUM.fullmatch(f"{last} {word}") or (_ROMAN.fullmatch(last) and _AFTER_RULER.match(word)):
        return True
    if _LEADING.search(before):
        return bool(_STARTER.match(word)) and not last.istitle()
    if last[-1].isdigit() and not is_lower:
        is_day = len(last) <= 3 and _AFTER_ORDINAL.match(word)
        return bool(_STARTER.match(word)) or not (is_day or _ORDINAL.search(before))
    if is_lower:
        return bool(_PLAIN_WORD.fullmatch(last)) and (len(last) < 4 or not _is_listed(last))
    if word[0].isdigit():
        languages = ("en",) if _ENGLISH.search(before) else _LANGUAGES
        is_short = len(last) == 1 or "." in last or _NUMBERED.fullmatch(last)
        return not (is_short or _is_listed(last, languages))
    if len(last) == 1 and word[1:2] == ".":
        return False
    if _TRAILING.search(before) or (last.islower() and last.isalpha()) or not last.isascii():
        return True
    return _sentencex_cuts("en", before, word)


@lru_cache(maxsize=4096)
def _is_listed(word: str, languages: tuple[str, ...] = _LANGUAGES) -> bool:
    return not all(_sentencex_cuts(language, f"Xxx {word}", "Xxx") for language in languages)


def _sentencex_cuts(language: str, before: str, word: str) -> bool:
    bounds = sentencex.get_sentence_boundaries(language, f"{before}. {word} xxx")
    return any(len(before) < bound["end_index"] <= len(before) + 2 for bound in bounds)
