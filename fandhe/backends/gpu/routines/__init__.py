"""What a GPU runs in place of the CPU's native kernels: those of `native/gpu`, and calls of libraries.

Each module has a rule, which `rewrites` applies. A rule puts a primitive in terms of others that each make
one launch or one call, or returns `NotImplemented`.
"""
