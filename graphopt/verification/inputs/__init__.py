"""The inputs that both models are run on: the user's own, and made-up ones."""
