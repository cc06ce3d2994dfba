"""The ordered stages and passes, and what takes a graph through them."""
