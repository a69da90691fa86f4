"""Kinds of English sentences and messages, by their wording. In doubt, a sentence is a claim."""

import re

from lovec.text.prompts import Messages
from lovec.types.statement import Kind

_SOURCE = r"(?:context|passages?|documents?|documentation|text|information|sources?|handbook)"
_REFUSAL = re.compile(
    r"\W*(?:(?:unfortunately|however|sorry|as an AI[\w ]{0,30}),? )?(?:but )?"
    r"(?:(?:I(?:'m| am) (?:sorry|afraid)|I apologi[sz]e)[\w ]{0,30},? (?:but )?)?"
    r"(?:I(?:'m| am) (?:unable|not (?:\w+ )?(?:aware|familiar|sure|able|certain))"
    r"|I (?:do not|don't) (?:know|have|see)"
    r"|I have no (?:\w+ )?(?:information|knowledge|access|idea)"
    r"|I (?:could not|couldn't|cannot|can't|was unable to) "
    r"(?:find|answer|say|tell|provide|help|confirm|verify|determine|assist)"
    r"|there is (?:no|not enough) (?:\w+ ){0,2}(?:information|mention)|unable to answer"
    rf"|(?:no, )?(?:the|these|this) (?:\w+ )?{_SOURCE} (?:\w+ )?(?:do|does)(?: not|n't) (?:\w+ly )?"
    r"(?:say|mention|specify|state|contain|provide|include|cover|answer|give|address)"
    r"|(?:(?! but | and )[^,;]){1,120} (?:is|are)(?: not|n't) (?:\w+ly )?"
    rf"(?:specified|stated|provided|mentioned|given) in (?:the|these|this) (?:\w+ )?{_SOURCE})\b",
    re.IGNORECASE,
)
_PLEASANTRY = (
    r"(?:hi|hello|hey|hiya|good (?:morning|afternoon|evening|night)|greetings)(?: there| again)?"
    r"|(?:many )?thanks?(?: you)?(?: (?:so|very) much| a lot| again)?"
    r"(?: for (?:your|the|that|asking)(?: help| answer| question| info)?)?"
    r"|cheers|bye|goodbye|see you(?: later| soon)?|have a \w+ (?:day|one|weekend)"
    r"|(?:great|good) question|you(?:'re| are) (?:very )?welcome"
)
_NO_CLAIM = re.compile(
    rf"\W*(?:(?:{_PLEASANTRY}|sure|certainly|my pleasure"
    r"|(?:I(?:'m| am|'d be) )?(?:glad|happy|here) (?:to|I could|that|it) (?:help(?:ed|s)?|assist)"
    r"(?: you)?(?: with that)?|(?:I )?hope (?:this|that) helps"
    r"|(?:how|what) (?:else )?(?:can|may) I (?:help|assist|do for)(?: you)?(?: with)?(?: today)?"
    r"|is there anything (?:else )?[a-z' ]{0,50}"
    r"|(?:please )?(?:let me know|feel free to (?:ask|reach out)) if you [a-z' ]{0,60}"
    r"|if you (?:have|need) [a-z' ]{0,60}, (?:please |just )?"
    r"(?:let me know|feel free to (?:ask|reach out))"
    r"|here(?:'s| is| are) (?:(?!\d\d)[^:.$£€%]){0,100}:)\W*+)+",
    re.IGNORECASE,
)
_SMALL_TALK = re.compile(
    rf"\W*(?:(?:{_PLEASANTRY}|thx|ta|ok(?:ay)?|great|perfect|cool|brilliant|lovely|awesome|got it"
    r"|(?:that|this|you)(?:'s| is| was|'ve been| have been| really| very| so| a big)* "
    r"(?:help(?:s|ed|ful)?|great|clear|useful|all(?: I needed| for now)?)(?: a lot)?"
    r"|how are you(?: doing| today)?|how's it going|nice to meet you|morning)\b\W*+)+",
    re.IGNORECASE,
)
_YES_OR_NO = re.compile(
    r"(?:^|[.!,;:] )(?:(?:and|but|so) )?(?!(?:can|could|would|will) you (?:please )?"
    r"(?:tell|explain|describe|list|show)|do you know)"
    r"(?:am|is|are|was|were|do|does|did|has|have|can?|could|may|must|will|wo|would|should)"
    r"(?:n't)? (?:[^.!?]|\.(?=\S))*\?\s*$",
    re.IGNORECASE,
)
_BROAD = re.compile(
    r"(?:^|[.!?,;:] |you )(?:please )?(?:tell (?:me|us) (?:\w+ )?about|explain|describe|list"
    r"|summari[sz]e|compare|walk (?:me|us) through|how to)\b"
    r"|\bhow (?:do|can|should|would) (?:I|we|you)\b"
    r"|\bhow do(?:es)? [^.?]{1,60} work|\b(?:what|which) [^.?]{1,40} are there|\boverview\b"
    r"|\bwhat are (?:the|my|our|your) (?:\w+ )?(?:steps|options|rules)|\bdifferences? between"
    r"|[,?] and (?:how|what|when|where|who|which|why)\b",
    re.IGNORECASE,
)
_LONGEST = 160
_WHAT_NEXT = re.compile(
    r"\bwhat(?: now| next| happens| will happen|.s going to happen"
    r"| (?:do|should|can) (?:i|we) do)\b|\bnow what\b",
    re.IGNORECASE,
)


def kind_of(sentence: str) -> Kind:
    """Whether a sentence of an answer is a refusal, a pleasantry or lead-in, or a claim."""
    plain = sentence.replace("’", "'")
    if _REFUSAL.match(plain[: 2 * _LONGEST]):
        return "refusal"
    return "no_claim" if len(plain) < _LONGEST and _NO_CLAIM.fullmatch(plain) else "claim"


def is_small_talk(message: str) -> bool:
    """Whether a user's message is nothing but greetings and thanks."""
    return len(message) < _LONGEST and bool(_SMALL_TALK.fullmatch(message.replace("’", "'")))


def asks_yes_or_no(message: str) -> bool:
    """Whether a user's message ends in a question that yes or no would answer."""
    return bool(_YES_OR_NO.search(message[-2 * _LONGEST :].replace("’", "'")))


def asks_what_next(message: str) -> bool:
    """Whether an English message asks what happens in some event, or what to do about it."""
    return bool(_WHAT_NEXT.search(message))


def asks_broadly(message: str) -> bool:
    """Whether a user's message asks for more than one fact: an account, steps, or two things."""
    return bool(_BROAD.search(message[-2 * _LONGEST :]))


def ends_in_small_talk(chat: Messages) -> bool:
    """The same of a chat's last message, unless it is an "OK" that takes up an offer."""
    *earlier, last = (message["content"].strip() for message in chat)
    agrees = earlier and earlier[-1].endswith("?") and last.lower().strip(".!") in ("ok", "okay")
    return is_small_talk(last) and not agrees
