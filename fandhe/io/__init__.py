"""Pytrees of arrays in safetensors files. `docs/files.md` defines the format."""

from fandhe.io.files import load, save

__all__ = ["load", "save"]
