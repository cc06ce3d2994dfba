"""The graph, its tensors and shapes, operator facts, and the rewriter."""
