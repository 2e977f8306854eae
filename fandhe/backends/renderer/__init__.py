"""Renders the loop IR as C, CUDA C++ or Metal Shading Language.

| Class | Shared by all targets | A target's subclass adds |
| --- | --- | --- |
| `Dialect` | types, literals, elementwise primitives | its spelling of the rest, and a kernel's signature |
| `Frame` | the names of a kernel's buffers | its local memory, and which numbers are arguments |
| `Statements` | expressions and stores | where variables are declared, and how reductions combine |

The loops round those statements are each target's own: `cpu/loops.py` and `gpu/kernels.py`.
"""
