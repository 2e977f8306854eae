import errno
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fandhe as fd
from fandhe import backends
from fandhe.backends import cache
from fandhe.backends.cpu.toolchain import Compiler
from fandhe.core.errors import CompileError


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FANDHE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], Compiler.build
    monkeypatch.setattr(Compiler, "build", lambda *args: (calls.append(args), build(*args))[1])
    return calls


def run_afresh():
    np.testing.assert_array_equal(fd.jit(lambda x: 2 * x + 1)(np.arange(3.0)), [1, 3, 5])


def fetch(key, content=b"code"):
    return cache.load_or_build(key, lambda path: path.write_bytes(content), lambda path: path.read_bytes())


def test_a_second_function_with_the_same_code_is_not_compiled(home, builds):
    run_afresh()
    run_afresh()
    assert len(builds) == 1
    assert home.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("suffix", ["so", "sum"])
def test_a_truncated_entry_is_built_again(home, suffix):
    fetch("key", b"first")
    (path,) = home.glob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:3])
    assert fetch("key", b"second") == b"second"
    assert fetch("key", b"third") == b"second"


def test_writers_may_race(home):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: fetch("key", bytes([i]) * 100_000), range(32)))
    assert all(result == result[:1] * 100_000 for result in results)
    assert sorted(path.suffix for path in home.iterdir()) == [".so", ".sum"]


def test_nothing_is_loaded_from_a_folder_that_others_can_write(home):
    fetch("key", b"planted")
    home.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert fetch("key", b"built") == b"built"


def test_nor_from_one_that_others_can_swap(home):
    fetch("key", b"planted")
    home.parent.chmod(0o777)
    with pytest.warns(UserWarning, match=f"other users can write to {home.parent.resolve()},"):
        assert fetch("key", b"built") == b"built"
    home.parent.chmod(0o1777)
    assert fetch("key", b"built") == b"planted"


def test_nor_a_file_that_others_can_write(home):
    fetch("key", b"planted")
    next(home.glob("*.so")).chmod(0o666)
    assert fetch("key", b"built") == b"built"
    assert {path.stat().st_mode & 0o077 for path in home.iterdir()} == {0}


def test_processes_may_race_to_compile_one_function(home):
    code = "import fandhe as fd; assert fd.jit(lambda x: 2 * x + 1)(1.0) == 3"
    racers = [subprocess.Popen([sys.executable, "-W", "error", "-c", code]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0] * 3
    assert sorted(path.suffix for path in home.iterdir()) == [".so", ".sum"]


def test_a_read_only_cache_is_still_read(home, builds, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    run_afresh()
    # Permissions would not stop root.
    monkeypatch.setattr(tempfile, "mkstemp", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    run_afresh()
    assert len(builds) == 1
    assert fetch("new", b"built") == b"built"


@pytest.mark.parametrize("fault", ["full", "missing"])
def test_with_nowhere_to_build_jit_warns_and_still_works(home, tmp_path, monkeypatch, fault):
    if fault == "full":
        monkeypatch.setenv("CC", "sh -c 'echo ld: No space left on device >&2; exit 1'")
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.warns(RuntimeWarning, match="cannot be built or loaded"):
        run_afresh()


def test_the_draft_of_a_killed_writer_is_cleared_away(home):
    home.mkdir(0o700)
    for name in ("old", "new"):
        (home / f"fandhe-{name}.draft").touch()
    os.utime(home / "fandhe-old.draft", (0, 0))
    fetch("key")
    assert [path.name for path in home.glob("*.draft")] == ["fandhe-new.draft"]


def test_an_unusable_folder_only_costs_time(home):
    home.write_text("a file where the folder should be")
    run_afresh()


def test_a_full_disk_leaves_no_litter(home, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    run_afresh()
    assert not list(home.iterdir())


def test_the_cache_is_bounded_and_spares_other_files(home, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 8)
    fetch("first")
    (home / "notes.sum").write_text("not ours")
    for i in range(30):
        fetch(str(i))
    assert 1 <= len(list(home.glob("*.so"))) <= 8
    assert (home / "notes.sum").exists()


def test_without_a_compiler_jit_warns_once_and_still_works(home, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    backends._warn_of_no_compiler.cache_clear()
    with pytest.warns(RuntimeWarning, match="no C compiler was found at CC=.no-such-compiler") as caught:
        run_afresh()
        run_afresh()
    assert len(caught) == 1


def test_a_broken_compiler_is_named(home, monkeypatch):
    monkeypatch.setenv("CC", "false")
    with pytest.raises(CompileError, match="Set CC"):
        run_afresh()
