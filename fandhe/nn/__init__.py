"""Neural networks as pure functions over pytrees of parameters."""
