"""Makes up inputs that suit a model."""
