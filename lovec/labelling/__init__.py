"""From questions to rated answers: a model writes, and a judge rates."""
