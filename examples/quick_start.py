"""Ask about something the model knows, and about someone who does not exist."""

from lovec import ConfidenceLM

lm = ConfidenceLM.from_pretrained()

for question in ("Tell me about the Pacific Ocean.", "Who was Zorvath Quillemby?"):
    print(question)
    for statement in lm.stream(question, max_new_tokens=60):
        print(f"  {statement.confidence:.2f}  {statement.text}")
