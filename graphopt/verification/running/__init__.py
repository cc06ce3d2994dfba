"""Runs a model so that its interior values and its branches can be seen."""
