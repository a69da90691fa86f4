"""Plain data: statements, passages, answers and options."""
