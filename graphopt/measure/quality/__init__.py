"""The measures of quality, and the floors that a user sets on them."""
