"""Ways of writing that would drop a derivative with no error: caches, bisection, rounding and text."""
