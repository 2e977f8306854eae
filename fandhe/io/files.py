"""`save` and `load`, for one file or for the JSON index of a sharded checkpoint."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError, FileFormatError, TreeDepthError
from fandhe.core.foreign import NDArray
from fandhe.core.pytree import Tree
from fandhe.io import encoding, matching

_METADATA_KEY = "fandhe"
_VERSION = 1
_DTYPES = {"BOOL", "BF16", "F16", "F32", "F64", "C64", *(f"{k}{n}" for k in "UI" for n in (8, 16, 32, 64))}


def _as_path(operation: str, path: object) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise DTypeError(f"{operation}: the first argument must be a path, not {type(path).__name__}.")
    return os.fsdecode(path)


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _atomic_write(path: str) -> Iterator[str]:
    """Yields a temporary file, which replaces `path` only once all of it is on the disk."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".fandhe-{os.urandom(8).hex()}.tmp")
    try:
        open(temporary, "xb").close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        # safetensors makes files that only their owner can read.
        mode = os.stat(target if os.path.exists(target) else temporary).st_mode
        if not stat.S_ISREG(mode):
            raise OSError(f"save: {path} is not a regular file. Give the name of a file.")
        yield temporary
        _fsync(temporary)
        os.chmod(temporary, stat.S_IMODE(mode))
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
    # Some file systems cannot flush a folder.
    with contextlib.suppress(OSError):
        _fsync(folder)


def save(path: str | os.PathLike[str], tree: Tree) -> None:
    """Writes a pytree of arrays, numbers and strings to a safetensors file.

    If this fails or is killed, a file that was at `path` stays whole.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/run.safetensors", {"epoch": 3})
    ...     load(f"{folder}/run.safetensors")
    {'epoch': 3}
    """
    import safetensors.numpy

    path, encoder = _as_path("save", path), encoding.Encoder()
    try:
        header = json.dumps({"version": _VERSION, "tree": encoder.encode(tree)}, separators=(",", ":"))
    except RecursionError:
        raise TreeDepthError("save: the tree contains itself, or is nested too deeply to walk.") from None
    with _atomic_write(path) as temporary:
        try:
            safetensors.numpy.save_file(encoder.tensors, temporary, {_METADATA_KEY: header})
        except safetensors.SafetensorError as error:
            raise OSError(f"save: could not write {path}, which is unchanged: {error}") from None


def _explain_bad_file(start: bytes) -> str:
    if start[8:9] == b"{":
        return "is truncated or damaged"
    if start.startswith((b"PK", b"\x80", b"\x93NUMPY")):
        return "is a pickle or a zip or NumPy file. Open it with its own tool, and write it with fd.save"
    if start.startswith(b"version "):
        return "is a Git LFS pointer. Fetch the real file with git lfs pull"
    return "is not a safetensors file" if len(start) > 8 else "is empty or truncated"


def _read(path: str) -> tuple[dict[str, NDArray], str | None]:
    """The tensors, and fandhe's metadata if there is any."""
    import safetensors

    with open(path, "rb") as stream:
        start = stream.read(9)
    try:
        with safetensors.safe_open(path, framework="np") as file:
            kinds = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            for name, kind in kinds.items():
                if kind not in _DTYPES:
                    raise FileFormatError(f"load: {name!r} in {path} is {kind}, a dtype that fandhe lacks.")
            if "BF16" in kinds.values():
                # Importing ml_dtypes registers bfloat16 with NumPy.
                dtypes.ml_dtypes()
            return {name: file.get_tensor(name) for name in kinds}, (file.metadata() or {}).get(_METADATA_KEY)
    except safetensors.SafetensorError as error:
        raise FileFormatError(f"load: {path} {_explain_bad_file(start)}. ({error})") from None


def _decode(path: str, header: str, tensors: dict[str, NDArray]) -> Tree:
    try:
        fields = json.loads(header)
        if fields["version"] == _VERSION:
            tree = encoding.decode(fields["tree"], tensors)
            if tensors:
                raise ValueError(f"the tensor {next(iter(tensors))!r} has no place in the tree")
            return tree
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FileFormatError(f"load: {path} is damaged, or another tool has edited it: {error}.") from None
    raise FileFormatError(
        f"load: {path} has format version {fields['version']}, not {_VERSION}. Upgrade fandhe to read it."
    )


def _load_file(path: str) -> tuple[Tree, bool]:
    """What one file holds, and whether `save` wrote it."""
    tensors, header = _read(path)
    if header is None:
        return {name: Array(tensor) for name, tensor in tensors.items()}, False
    return _decode(path, header, tensors), True


def load(path: str | os.PathLike[str], like: Tree = None) -> Tree:
    """The tree that `save` wrote, with `Array`s for its arrays, or a flat dict for another tool's file.

    `path` may be the JSON index of a sharded checkpoint, which also gives a flat dict.
    With `like`, the result has that tree's containers, and the file must match it in structure, shapes and
    dtypes. Nothing in a file is ever run or imported.
    """
    path = _as_path("load", path)
    tree, is_ours = (_load_shards(path), False) if _is_index(path) else _load_file(path)
    if like is not None:
        return matching.match_like(tree, like) if is_ours else matching.nest_like(tree, like)
    matching.check_no_opaque(tree)
    return tree


def _is_index(path: str) -> bool:
    """Whether the file starts as a JSON object. A safetensors file starts with a length, which has zeros."""
    with open(path, "rb") as stream:
        start = stream.read(8)
    return len(start) == 8 and b"\0" not in start and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def _weight_map(index: Path) -> dict[str, str]:
    """The file that holds each tensor of a sharded checkpoint."""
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


def _load_shards(path: str) -> dict[str, Any]:
    """Each tensor that the index at `path` names, from its shard. No shard is read until all names pass."""
    index = Path(path)
    files = _weight_map(index)
    paths = {file: _shard_path(index, file) for file in dict.fromkeys(files.values())}
    shards = {file: dict(matching.named_leaves(_load_file(shard)[0])) for file, shard in paths.items()}
    for name, file in files.items():
        if name not in shards[file]:
            raise FileFormatError(f"load: {index} puts {name!r} in {file}, which has no such tensor.")
    return {name: shards[file][name] for name, file in files.items()}
