"""Loss functions. They return float32 for half-precision operands, whose sums would overflow."""
