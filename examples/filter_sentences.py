"""Show a reader only the sentences that the model is sure of."""

from lovec import ConfidenceLM

lm = ConfidenceLM.from_pretrained()
answer = lm.generate("Write a short biography of Roald Dahl.", max_new_tokens=80)
trusted = answer.filter(0.7)

print(f"As written:\n{answer.text}\n")
print(f"Kept {len(trusted)} of {len(answer)} sentences:")
print(trusted.text or "(None is sure enough.)")
