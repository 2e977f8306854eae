"""Sharded checkpoints: a JSON index whose `weight_map` names the file that holds each tensor."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from fandhe.core.errors import FileFormatError


def is_index(path: str) -> bool:
    """Whether the file starts as a JSON object. A safetensors file starts with a length, which has zeros."""
    with open(path, "rb") as stream:
        start = stream.read(8)
    return len(start) == 8 and b"\0" not in start and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def _weight_map(index: Path) -> dict[str, str]:
    try:
        files = json.loads(index.read_bytes()).get("weight_map")
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"load: the index {index} is truncated or damaged: {error}.") from None
    if not isinstance(files, dict) or not all(isinstance(file, str) for file in files.values()):
        raise FileFormatError(
            f"load: {index} is not a safetensors file, nor an index with a weight_map from names to files."
        )
    return files


def _shard_path(index: Path, file: str) -> str:
    """The shard itself may be a symbolic link to anywhere, as in Hugging Face's cache. Its folder may not."""
    # Windows' rules find roots, drives and ".." however the name is spelt.
    name, path = PureWindowsPath(file), index.parent / file
    is_relative = name.parts and not name.anchor and ".." not in name.parts and "\0" not in file
    if not is_relative or not path.parent.resolve().is_relative_to(index.parent.resolve()):
        raise FileFormatError(
            f"load: {index} names the shard {file!r}, which is not a file inside its folder."
        )
    return str(path)


def load_shards(path: str, read: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """Each tensor that the index at `path` names, from its shard. No shard is read until all names pass."""
    index = Path(path)
    files = _weight_map(index)
    paths = {file: _shard_path(index, file) for file in dict.fromkeys(files.values())}
    shards = {file: read(shard) for file, shard in paths.items()}
    for name, file in files.items():
        if name not in shards[file]:
            raise FileFormatError(f"load: {index} puts {name!r} in {file}, which has no such tensor.")
    return {name: shards[file][name] for name, file in files.items()}
