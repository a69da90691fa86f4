"""Questions to ask a model, from users' files and from public data sets."""
