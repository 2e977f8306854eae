"""The second rewriting of a function's syntax tree, whose code calls `control.hooks`."""
