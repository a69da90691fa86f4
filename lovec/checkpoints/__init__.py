"""A model's files and settings."""
