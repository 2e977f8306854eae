"""Passes from a tape to a simpler tape. `simplify` runs them."""
