"""Runs stages, each in its own process and against a deadline, and keeps the report up to date."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections import deque
from dataclasses import dataclass

_LONGEST_LOG = 40_000


@dataclass(frozen=True)
class Stage:
    name: str
    command: tuple[str, ...]
    limit: float
    # It runs with nothing beside it.
    timed: bool = False
    # Its output is reported even if it passes.
    shown: bool = False


@dataclass(frozen=True)
class Result:
    verdict: str
    seconds: float = 0.0
    output: str = ""


class Report:
    """The file is written again after each stage, so a machine that goes away loses only what was running."""

    def __init__(self, path, title, stages):
        self.path, self.title = path, title
        self.results = {stage: Result("not run") for stage in stages}
        self._write()

    @property
    def passed(self):
        return all(result.verdict == "passed" for result in self.results.values())

    def summary(self):
        passed = sum(result.verdict == "passed" for result in self.results.values())
        return f"{passed} of {len(self.results)} stages passed"

    def add(self, stage, result):
        self.results[stage] = result
        print(f"{stage.name:28} {result.verdict} ({result.seconds:.0f} s)", flush=True)
        self._write()

    def _write(self):
        lines = [f"# {self.title}", "", f"{self.summary()}.", ""]
        lines += ["| Stage | Result | Seconds | Last line |", "| --- | --- | --: | --- |"]
        for stage, result in self.results.items():
            last = result.output.strip().rpartition("\n")[2].strip("= ").replace("|", "/")
            lines.append(f"| {stage.name} | {result.verdict} | {result.seconds:.0f} | {last[:120]} |")
        for stage, result in self.results.items():
            if result.output and (stage.shown or result.verdict != "passed"):
                lines += ["", f"## {stage.name}", "", "````text", _shortened(result.output.strip()), "````"]
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _shortened(text):
    half = _LONGEST_LOG // 2
    return text if len(text) <= _LONGEST_LOG else f"{text[:half]}\n[...]\n{text[-half:]}"


class _Job:
    def __init__(self, stage, deadline, environment, folder):
        self.stage, self.start = stage, time.monotonic()
        self.deadline = min(deadline, self.start + stage.limit)
        # A file, since a pipe would stay open in the children of a stage that hangs.
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            stage.command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def is_over(self):
        return self.process.poll() is not None or time.monotonic() > self.deadline

    def finish(self):
        status = self.process.poll()
        if status is None:
            # Python's fault handler prints where each thread is.
            self._signal(signal.SIGABRT)
        self._signal(signal.SIGKILL)
        with self.log:
            self.log.seek(0)
            return Result(_verdict(status), time.monotonic() - self.start, self.log.read())

    def _signal(self, number):
        # A process that is stuck in the driver may not die at all.
        with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, number)
            self.process.wait(1)


def _verdict(status):
    if status is None:
        return "out of time"
    if status < 0:
        return f"crashed ({signal.Signals(-status).name})"
    return "failed" if status else "passed"


def _run_some(stages, report, deadline, at_once, environment, folder):
    waiting, running = deque(stages), []
    try:
        while running or (waiting and time.monotonic() < deadline):
            while waiting and len(running) < at_once and time.monotonic() < deadline:
                running.append(_Job(waiting.popleft(), deadline, environment, folder))
            time.sleep(0.02)
            for job in [job for job in running if job.is_over()]:
                running.remove(job)
                report.add(job.stage, job.finish())
    finally:
        for job in running:
            report.add(job.stage, job.finish())


def run(stages, report, seconds, environment, folder, share=0.5):
    """The untimed stages run side by side, for at most `share` of the time. The timed ones follow."""
    start, timed = time.monotonic(), [stage for stage in stages if stage.timed]
    untimed = [stage for stage in stages if not stage.timed]
    deadline = start + seconds * (share if timed else 1)
    _run_some(untimed, report, deadline, min(os.cpu_count() or 1, 12), environment, folder)
    _run_some(timed, report, start + seconds, 1, environment, folder)
