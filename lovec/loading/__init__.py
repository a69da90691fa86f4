"""Starting an engine, connecting to a server, and choosing a scorer."""
