"""Reading a folder of documents, and searching it."""
