"""How a target wants each form written."""
