"""The HTTP server behind `lovec serve`."""
