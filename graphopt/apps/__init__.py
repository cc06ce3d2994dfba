"""Whole applications: record their calls, run them with other models, and let them judge."""
