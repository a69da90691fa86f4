"""The options of lovec's classes for LangChain."""

from typing import ClassVar

from langchain_core.runnables import Runnable

from lovec.frameworks.options import FrameworkOptions
from lovec.retrieval import Retriever


class LangChainOptions(FrameworkOptions):
    """`FrameworkOptions` whose retriever may be a runnable."""

    retriever_type: ClassVar[tuple[type, ...]] = (Runnable,)

    def search(self, is_async: bool) -> Retriever | None:
        """Return the retriever as a function, for a plain or an async call."""
        if isinstance(self.retriever, Runnable):
            return self.retriever.ainvoke if is_async else self.retriever.invoke
        return self.retriever  # type: ignore[no-any-return]
