"""Sentences, tags, thoughts and prompts."""
