"""Whether two models' interfaces and results agree."""
