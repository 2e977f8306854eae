"""The primitives that hold tapes or Python functions: calls, loops, branches and custom rules."""
