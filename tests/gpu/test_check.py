"""`make check-gpu` itself."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.gpu.check import offline, runner, stages


def python(name, code, limit=60, **options):
    return runner.Stage(name, (sys.executable, "-X", "faulthandler", "-u", "-c", code), limit, **options)


def run(chosen, folder, seconds=600):
    report = runner.Report(folder / "report.md", "title", chosen)
    runner.run(chosen, report, seconds, dict(os.environ), folder)
    return [result.verdict for result in report.results.values()], report.path.read_text()


def test_a_stage_that_crashes_or_hangs_hides_nothing(tmp_path):
    verdicts, text = run(
        [
            python("crash", "print('before the crash'); import os; os.kill(os.getpid(), 11)"),
            python("hang", "import time; time.sleep(600)", limit=1),
            python("error", "raise ValueError('the reason')"),
            python("quiet", "print('a detail'); print('fine')"),
            python("timed", "print('a figure'); print('done')", timed=True, shown=True),
        ],
        tmp_path,
    )
    assert verdicts == ["crashed (SIGSEGV)", "out of time", "failed", "passed", "passed"]
    assert all(words in text for words in ("2 of 5", "before the crash", "the reason", "a figure"))
    assert "a detail" not in text


def test_stages_past_the_deadline_are_reported_as_not_run(tmp_path):
    chosen = [python("hang", "import time; time.sleep(600)", timed=True), python("late", "", timed=True)]
    assert run(chosen, tmp_path, seconds=1)[0] == ["out of time", "not run"]


def test_the_check_runs_on_the_emulator(tmp_path):
    chosen = ["driver", "kernel", "primitives/ordering", "benchmarks"]
    command = [
        sys.executable,
        "-m",
        "tests.gpu.check",
        "--emulate",
        "--report",
        tmp_path / "report.md",
        *chosen,
    ]
    done = subprocess.run(command, cwd=stages.ROOT, capture_output=True, text=True)
    text = (tmp_path / "report.md").read_text()
    assert done.returncode == 0, text
    assert "emulated" in text and "4 of 4 stages passed" in text and "geometric mean" in text


@pytest.mark.parametrize("backend", ["cuda", "metal"])
def test_every_stage_for_real_hardware_names_files_that_exist(backend):
    named = [
        word for stage in stages.for_device(backend, False) for word in stage.command if word.endswith(".py")
    ]
    assert len(named) > 20 and all((stages.ROOT / name).is_file() for name in named)


def test_a_wheelhouse_gives_only_what_is_missing(tmp_path):
    def wheel(name, files, needs=()):
        with zipfile.ZipFile(tmp_path / f"{name}-99-py3-none-any.whl", "w") as archive:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 99", "Provides-Extra: check-gpu"]
            lines += [f"Requires-Dist: {each}" for each in needs]
            archive.writestr(f"{name}-99.dist-info/METADATA", "\n".join(lines))
            archive.writestr(f"{name}-99.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            for path in (f"{name}-99.dist-info/RECORD", *files):
                archive.writestr(path, "")

    wheel("fandhe", ["fandhe/library.so", "fandhe/stale.py"], ["numpy", "lacking"])
    wheel("numpy", ["numpy/__init__.py"])
    wheel("lacking", ["lacking.py"])
    with zipfile.ZipFile(tmp_path / "pip-99-py3-none-any.whl", "w") as archive:
        archive.writestr(
            "pip/__main__.py", "from pip._internal.cli.main import main\nraise SystemExit(main())"
        )

    site = offline.install(tmp_path, tmp_path, tmp_path / "checkout")
    assert (site / "lacking.py").is_file() and not (site / "numpy").exists()
    assert [path.name for path in (tmp_path / "checkout" / "fandhe").iterdir()] == ["library.so"]
