"""What graphopt records in a model. Each record has a version."""
