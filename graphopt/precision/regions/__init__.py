"""Which nodes around convolutions can stay in integers, and where that pays."""
