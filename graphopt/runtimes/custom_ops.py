"""The libraries of custom operators that the user has named. They are code, so nothing else may.

They are loaded in child processes alone, where a crash costs nothing and no library stays behind.
"""

from contextvars import ContextVar

FOR_CHILDREN: ContextVar[tuple[str, ...]] = ContextVar("libraries", default=())
IN_THIS_PROCESS: list[str] = []  # filled in a child, as it starts
