"""Input sets: those that the user gives, and those that are made up."""
