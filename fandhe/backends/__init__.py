"""Devices: their buffers, source dialects, compilers and launchers."""
