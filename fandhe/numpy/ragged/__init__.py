"""Arrays whose length is known only at run time: slices with traced ends, and selections by a traced mask.

No tape has such shapes. A slice is lazy, and whatever consumes it loops over its positions. A selection keeps
the whole array beside its mask. Each module imports only from those before it: formulas, arrays, masks,
elementwise, and then the other operations.
"""
