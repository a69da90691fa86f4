"""What a scorer is given, and what it gives back."""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from lovec.backends.view import Model, ModelView
from lovec.text.prompts import Messages, with_instruction
from lovec.types.answer import Usage
from lovec.types.passage import Passage
from lovec.types.statement import Evidence, Kind, Span, Statement


@dataclass(frozen=True)
class Claim:
    """A sentence to score, and all that came before it.

    Attributes:
        messages: The chat that it answers.
        passages: What the writer had in its prompt, or what the sentence is to be judged by.
        earlier: The answer's statements so far.
        prefix: The layout between the last of those and this sentence.
        written_score: The number in a tag that the writer put after it, if any.
        memory: The scorer's to use. It lasts as long as the answer is under way.
        instruction: What lovec told the writer after the question, if anything.
        handling: By the `id` of a server's backend, the caller's fields on how it is to treat
            the text, such as `store`. They belong in any further request to it.
    """

    text: str
    messages: Messages
    passages: tuple[Passage, ...] = ()
    earlier: Sequence[Statement] = ()
    prefix: str = ""
    written_score: int | None = None
    memory: dict[Any, Any] = field(default_factory=dict, repr=False)
    instruction: str = ""
    handling: Mapping[int, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    @property
    def question(self) -> str:
        """The user's last message."""
        return str(self.messages[-1]["content"])

    def view(self, model: Model) -> ModelView:
        """What `model` has seen of this answer, up to the sentence."""
        key = id(model.backend), model.tagged
        view: ModelView = self.memory.get(key) or self.memory.setdefault(key, ModelView(model))
        view.follow(with_instruction(self.messages, self.instruction), self.passages, self.earlier)
        return view


@dataclass(frozen=True)
class Score:
    """A scorer's verdict. Its fields are those of `Statement`; lovec fills in those left None.

    Attributes:
        usage: The writer's tokens that scoring took. They are added to the answer's.
    """

    confidence: float
    spans: Sequence[Span] = ()
    evidence: Evidence | None = None
    kind: Kind | None = None
    score: int | None = None
    usage: Usage = field(default_factory=Usage)

    def statement(self, text: str, **more: Any) -> Statement:
        """The sentence with this score. `more` has other fields of `Statement`."""
        fields = {name: value for name, value in vars(self).items() if name != "usage"}
        return Statement(text, **fields, **more)


@runtime_checkable
class Scorer(Protocol):
    """Anything with this one method. These attributes are optional:

    - `needs_passages`: if true, a call without passages is refused, and retrieval searches first.
    - `model`: the `Model` that reads the answer, whose context window then bounds it.
    - `fingerprint`: a string that changes when its scores do, which lets caches outlive a process.
    """

    def score(self, claim: Claim) -> float | Score | Awaitable[float | Score]:
        """A confidence from 0 to 1. A plain method runs in a thread; an async one must not block.

        An answer's sentences come in order, and one may come again after a search. Those of
        different answers come at the same time.
        """


def model_of(scorer: Scorer) -> Model | None:
    """The model with which a scorer reads the answer, if it has one."""
    model = getattr(scorer, "model", None)
    return model if isinstance(model, Model) else None


def needs_passages(scorer: Scorer) -> bool:
    """Whether a scorer has nothing to go by but passages."""
    return bool(getattr(scorer, "needs_passages", False))
