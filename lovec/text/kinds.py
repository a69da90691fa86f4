"""Kinds of English messages, by their wording."""

import re

from lovec.text.prompts import Messages

_PLEASANTRY = (
    r"(?:hi|hello|hey|hiya|good (?:morning|afternoon|evening|night)|greetings)(?: there| again)?"
    r"|(?:many )?thanks?(?: you)?(?: (?:so|very) much| a lot| again)?"
    r"(?: for (?:your|the|that|asking)(?: help| answer| question| info)?)?"
    r"|cheers|bye|goodbye|see you(?: later| soon)?|have a \w+ (?:day|one|weekend)"
    r"|(?:great|good) question|you(?:'re| are) (?:very )?welcome"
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
