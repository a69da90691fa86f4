"""A support bot on a folder of help pages, which declines what they don't answer."""

from pathlib import Path

from lovec import AdaptiveRAG, ConfidenceLM, FolderRetriever

lm = ConfidenceLM.from_pretrained("lovec-3b")
rag = AdaptiveRAG(lm, FolderRetriever(Path(__file__).parent / "handbook/docs"), grounded=True)

for question in ("Can we pay by PayPal?", "Do you have an office in Lisbon?"):
    answer = rag.generate(question)
    print(question, f"Declined: {answer.text}" if answer.declined else answer.text, sep="\n  ")
    for statement in answer:
        if evidence := statement.evidence:
            print(f'  {evidence.passage.name}: "{evidence.quote}"')
    for passage in answer.nearest[:2]:
        print(f"  See also {passage.name}: {passage.metadata['heading']}")
