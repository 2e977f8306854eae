"""What CUDA and Metal share: scheduling, kernel bodies, and the host code that runs a program.

A back end supplies a `GpuDialect` and a `Device`.
"""
