"""Score an answer that came from somewhere else."""

from lovec import ConfidenceLM

question = "Tell me about Mount Everest."
other_answer = (
    "Mount Everest is the highest mountain on Earth. "
    "It stands in the Himalayas, between Nepal and China. "
    "It was first climbed in 1887 by the Danish poet Karl Jensen."
)

lm = ConfidenceLM.from_pretrained()
for statement in lm.tag(question, other_answer):
    doubtful = [statement.text[span.start : span.end] for span in statement.spans]
    print(f"[{statement.confidence:.2f}] {statement.text}", doubtful or "")
