"""The `lovec` command."""

from lovec.cli.app import main

__all__ = ["main"]
