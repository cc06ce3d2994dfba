"""How quality is won back: ways to choose ranges, and to prepare and round numbers."""
