"""The passes that build a region from a loop of steps, and then improve it. `outline` runs them."""
