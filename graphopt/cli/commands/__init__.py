"""One module per command. Each has a function of its own name, or a group of commands."""
