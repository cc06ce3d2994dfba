"""Lookup tables kept in a store, apart from the dense rest of their model."""

from graphopt.serving.session import TableSession
from graphopt.serving.splitting import Split, split

__all__ = ["Split", "TableSession", "split"]
