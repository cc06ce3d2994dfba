"""One module per command. Each has a function `register(app)`."""
