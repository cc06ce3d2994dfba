"""`--dtype fp16` and `fp32`: other weights and arithmetic behind the same interface."""
