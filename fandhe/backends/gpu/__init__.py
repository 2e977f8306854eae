"""What all GPUs share: the schedule, the kernels' text, and the host code that runs a program.

A back end supplies a `GpuDialect` and a `Device`.
"""
