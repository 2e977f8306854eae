"""The adaptive loop of `solve_ivp` and `odeint`.

Derivatives are those of the steps that were taken, whose lengths count as constants. The error control is
that of Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I, section II.4, as in SciPy.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core.array import Array
from fandhe.core.errors import StepLimitError
from fandhe.core.trace import open_traces
from fandhe.scipy.integrate.dense_output import fraction, rise
from fandhe.scipy.integrate.events import Event
from fandhe.scipy.integrate.jumps import jump_term, may_jump
from fandhe.scipy.integrate.method import Attempt, Method, rms
from fandhe.scipy.iteration import (
    EPS,
    Function,
    State,
    generic_direction,
    is_known,
    loop,
    pick,
    probe,
    require,
)
from fandhe.transforms.stop_gradient import stop_gradient

FAILED, FINISHED, STOPPED, _RUNNING = -1, 0, 1, 2
# How many steps in a row must be at the edge of an explicit method's stability, for the problem to be stiff.
_STIFF_STEPS = 15
_OVERFLOW = (
    "there are more steps or events than the {} that compiled code has room for. Pass a larger max_steps, or "
    "pass t_eval without dense_output, which keeps no steps."
)


def _padded(rows: Array, length: int) -> Array:
    return xp.concat([rows, xp.zeros((max(length - rows.shape[0], 0), *rows.shape[1:]), dtype=rows.dtype)])


def _log(**first: Array) -> State:
    """A table of rows, of which `count` are complete."""
    return {"count": xp.asarray(0), "rows": {name: _padded(x[None], 2) for name, x in first.items()}}


def _write(log: State, offset: int = 0, **row: Array) -> None:
    index = log["count"] + offset
    for name, x in row.items():
        if is_known(index) and int(index) >= log["rows"][name].shape[0]:
            log["rows"][name] = _padded(log["rows"][name], 2 * int(index))
        log["rows"][name][index] = x


@dataclasses.dataclass
class Stepper:
    operation: str
    fun: Function
    # With two, the second takes over once the first finds the problem stiff.
    methods: list[Method]
    t0: Array
    t1: Array
    rtol: Any
    atol: Any
    max_step: Any = np.inf
    min_step: Any = 0.0
    first_step: Any = None
    t_eval: Array | None = None
    # Times that no step may pass.
    stops: Array | None = None
    events: list[Event] = dataclasses.field(default_factory=list)
    is_dense: bool = False
    # The rows that compiled code keeps for steps and for events.
    capacity: int = 4096
    max_attempts: int | None = None

    def __post_init__(self) -> None:
        self.direction = xp.where(self.t1 < self.t0, -1.0, 1.0)
        self.span = stop_gradient(xp.abs(self.t1 - self.t0))
        self.degree = max(method.degree for method in self.methods)
        self.is_probing = bool(open_traces())

    def run(self, y0: Array) -> State:
        """The last state. It has the `status`, the logs `path` and `events`, and `ys` for `t_eval`."""
        slope, t0 = self.fun(self.t0, y0), self.t0
        self.may_jump = self.is_probing and may_jump(self.fun, (t0, y0))
        size = self._first_size(y0, slope) if self.first_step is None else as_constant(self.first_step)
        s = {"t": t0, "y": y0, "size": size, "rejected": False, "status": _RUNNING, "stiff": (0, 0)}
        s |= {"nfev": 1 + (self.first_step is None), "njev": 0, "attempts": 0}
        s["signs"] = [event.value(t0, y0) for event in self.events]
        s["events"] = [_log(t=t0, y=y0) for _ in self.events]
        if self.is_probing:
            s |= {
                "tangent": generic_direction(stop_gradient(y0)),
                "constant": xp.zeros(y0.shape, dtype=xp.bool),
            }
        if self.t_eval is not None:
            s |= {"next": 0, "ys": xp.full((self.t_eval.size, y0.size), np.nan, dtype=y0.dtype)}
        if self.is_dense:
            s["path"] = _log(
                t=t0, y=y0, h=xp.zeros(()), rows=xp.zeros((self.degree, y0.size), dtype=y0.dtype)
            )
        elif self.t_eval is None:
            s["path"] = _log(t=t0, y=y0)
        for method in self.methods:
            s["memory"] = method.start(y0, slope)
            going = functools.partial(self._is_going, method is self.methods[-1])
            s = loop(going, functools.partial(self._advance, method), s, self._with_room)
        return s

    def _is_going(self, is_last: bool, s: State) -> Any:
        going = s["status"] == _RUNNING
        if is_last:
            return going
        # An implicit step costs more, and more so for many equations.
        is_far = xp.abs(self.t1 - s["t"]) > s["size"] * (100 + s["y"].size)
        return going & ~((s["stiff"][0] >= _STIFF_STEPS) & is_far)

    def _with_room(self, s: State) -> State:
        def grown(log: State, length: int) -> State:
            return log | {"rows": tree.map(lambda rows: _padded(rows, length + 1), log["rows"])}

        pairs = zip(s["events"], self.events, strict=True)
        s = s | {"events": [grown(log, event.terminal or self.capacity) for log, event in pairs]}
        return s | {"path": grown(s["path"], self.capacity)} if "path" in s else s

    def _check_room(self, log: State, extra: int) -> None:
        if not is_known(log["count"]):
            has_room = log["count"] + extra < log["rows"]["t"].shape[0]
            require(self.operation, has_room, _OVERFLOW.format(self.capacity), StepLimitError)

    def _first_size(self, y: Array, slope: Array) -> Array:
        t, y, slope = stop_gradient((self.t0, y, slope))
        scale = self.atol + self.rtol * xp.abs(y)
        size, speed = rms(y / scale), rms(slope / scale)
        trial = xp.minimum(xp.where(xp.minimum(size, speed) < 1e-5, 1e-6, 0.01 * size / speed), self.span)
        ahead = stop_gradient(self.fun(t + self.direction * trial, y + self.direction * trial * slope))
        largest = xp.fmax(speed, rms((ahead - slope) / scale) / trial)
        bound = xp.where(
            largest <= 1e-15, xp.maximum(1e-6, trial / 1e3), (0.01 / largest) ** (1 / self.methods[0].order)
        )
        return xp.minimum(xp.minimum(100 * trial, bound), self.span)

    def _next_time(self, t: Array, size: Array) -> tuple[Array, Array]:
        """The end of the step, and whether that is the end of the span."""
        t, sign = stop_gradient(t), self.direction
        new = t + sign * size
        if self.stops is not None:
            stops = sign * self.stops
            new = sign * xp.minimum(sign * new, xp.min(xp.where(stops > sign * t, stops, np.inf)))
        is_last = sign * (new - self.t1) >= 0
        return xp.where(is_last, self.t1, new), is_last

    def _error(self, method: Method, errors: list[Array], old: Array, new: Array) -> Array:
        errors, old, new = stop_gradient((errors, old, new))
        scale = self.atol + self.rtol * xp.maximum(xp.abs(old), xp.abs(new))
        return method.error_norm([each / scale for each in errors])

    def _hidden_error(self, method: Method, s: State, h: Array, new: Array) -> State:
        """The error of the derivatives, in the components that are at rest.

        Those put no limit on the step, so at an equilibrium the derivatives would be far off. A component
        whose tangent is at rest too is a true constant, and is not examined again.
        """
        t, y, h, new = stop_gradient((s["t"], s["y"], h, new))
        resting = (xp.abs(new - y) <= 1e-13 * xp.abs(y)) & ~s["constant"]

        def outcome(fun: Function, y: Array) -> tuple[Array, list[Array]]:
            return method.attempt(fun, t, y, h, method.start(y, fun(t, y)), (self.rtol, self.atol))[:2]

        def examine(found: State) -> Any:
            old = found["tangent"]
            tangent, errors = probe(self.fun, (t, y), outcome, (y, old))
            error = self._error(method, [xp.where(resting, each, 0) for each in errors], old, tangent)
            constant = found["constant"] | (
                resting & (tangent == old) & xp.all(xp.stack(errors) == 0, axis=0)
            )
            examined = {"error": error, "tangent": tangent, "constant": constant}
            is_sound = xp.isfinite(error) & xp.all(xp.isfinite(tangent))
            return pick(is_sound, examined, {name: found[name] for name in examined}) | {
                "due": xp.asarray(False)
            }

        # The limits keep this from making the solver fail. As a loop, it is skipped by a batch that can.
        due = xp.any(resting) & (s["attempts"] < 2000) & (xp.abs(h) > 1e-10 * xp.abs(t))
        start = {"due": due, "error": 0.0, "tangent": s["tangent"], "constant": s["constant"]}
        return loop(lambda found: found["due"], examine, start)

    def _advance(self, method: Method, s: State) -> State:
        t, y, floor = s["t"], s["y"], xp.maximum(5 * EPS * xp.abs(stop_gradient(s["t"])), 1e-300)
        floor = xp.maximum(floor, self.min_step)
        t_new, is_last = self._next_time(t, xp.maximum(xp.minimum(s["size"], self.max_step), floor))
        h = t_new - t
        attempt = method.attempt(self.fun, t, y, h, s["memory"], (self.rtol, self.atol))
        error, kept = self._error(method, attempt.errors, y, attempt.y), {}
        if self.is_probing:
            hidden = self._hidden_error(method, s, h, attempt.y)
            error, kept = xp.maximum(error, hidden["error"]), {k: hidden[k] for k in ("tangent", "constant")}
        accepted, growth = error < 1, attempt.safety * error ** (-1 / method.order)
        growth = xp.where(accepted, xp.minimum(growth, xp.where(s["rejected"], 1, 10)), xp.fmax(growth, 0.2))
        size = stop_gradient(xp.abs(h)) * growth

        def y_at(time: Array) -> Array:
            return y + rise(attempt.rows, fraction(time, t, h))  # type: ignore[no-any-return]

        if self.may_jump:
            attempt = attempt._replace(y=attempt.y + self._jump_term(accepted, y_at, t, t_new, is_last, y))
        end, stopped = t_new, xp.asarray(False)
        kept |= {
            "t": t_new,
            "y": attempt.y,
            "memory": attempt.memory,
            "stiff": _stiffness(s["stiff"], attempt),
        }
        if self.events:
            end, stopped, kept["signs"] = self._record_events(s, accepted, y_at, t_new, attempt.y)
            kept |= {"t": end, "y": xp.where(stopped, y_at(end), attempt.y)}
        if self.t_eval is not None:
            self._record_outputs(s, accepted, y_at, end)
        if "path" in s:
            self._record_step(s["path"], accepted, kept, h, attempt.rows)

        attempts = s["attempts"] + 1
        failed = ~(accepted | (size >= floor)) | (
            self.max_attempts is not None and attempts >= self.max_attempts
        )
        status = xp.select([stopped, accepted & is_last, failed], [STOPPED, FINISHED, FAILED], _RUNNING)
        counts = {
            "attempts": attempts,
            "nfev": s["nfev"] + attempt.calls,
            "njev": s["njev"] + method.is_implicit,
        }
        moved = pick(accepted, kept, {name: s[name] for name in kept})
        return s | moved | counts | {"size": size, "rejected": ~accepted, "status": status}  # type: ignore[no-any-return]

    def _jump_term(
        self, accepted: Array, y_at: Function, t: Array, t_new: Array, is_last: Array, y: Array
    ) -> Any:
        t, t_new = stop_gradient((t, t_new))

        def path(s: Array) -> tuple[Array, Array]:
            time = xp.where(s == 1, t_new, t + s * (t_new - t))
            return time, y_at(time)

        # A jump at an end of the span moves with that end, which is accounted for.
        ends = xp.where(t == self.t0, 1e-6, 0.0), xp.where(is_last, 1 - 1e-6, 1.0)
        return jump_term(self.operation, self.fun, path, ends, accepted, y)

    def _record_events(
        self, s: State, accepted: Array, y_at: Function, t_new: Array, y_new: Array
    ) -> tuple[Array, Array, list[Array]]:
        """The time at which the step ends, whether an event ends it, and the events' new values."""
        values, end, stopped, found = (
            [e.value(t_new, y_new) for e in self.events],
            t_new,
            xp.asarray(False),
            [],
        )
        for event, log, before, after in zip(self.events, s["events"], s["signs"], values, strict=True):
            crosses = accepted & event.crosses(before, after)
            time = event.locate(crosses, y_at, (s["t"], before), (t_new, after))
            found.append((log, crosses, time))
            if event.terminal:
                ends = crosses & (log["count"] + 1 >= event.terminal) & (self.direction * (time - end) <= 0)
                end, stopped = xp.where(ends, time, end), stopped | ends
        for log, crosses, time in found:
            self._check_room(log, 0)
            _write(log, t=time, y=y_at(time))
            log["count"] = log["count"] + (crosses & (self.direction * (time - end) <= 0))
        return end, stopped, values

    def _record_outputs(self, s: State, accepted: Array, y_at: Function, end: Array) -> None:
        times = self.t_eval
        assert times is not None

        def is_due(r: State) -> Any:
            time = times[xp.minimum(r["next"], times.size - 1)]
            return accepted & (r["next"] < times.size) & (self.direction * (time - end) <= 0)

        def write(r: State) -> State:
            r["ys"][r["next"]] = y_at(times[r["next"]])
            return r | {"next": r["next"] + 1}

        if times.size:
            s |= loop(is_due, write, {name: s.pop(name) for name in ("next", "ys")})

    def _record_step(self, log: State, accepted: Array, end: State, h: Array, rows: list[Array]) -> None:
        """A rejected step is written too, and the next one overwrites it."""
        self._check_room(log, 1)
        _write(log, 1, t=end["t"], y=end["y"])
        if self.is_dense:
            _write(log, h=h, rows=_padded(xp.stack(rows), self.degree))
        log["count"] = log["count"] + accepted


def as_constant(x: Any) -> Array:
    constant: Array = stop_gradient(xp.asarray(x, dtype=xp.float64))
    return constant


def _stiffness(counts: tuple[Array, Array], attempt: Attempt) -> tuple[Array, Array]:
    """Counts the steps at the edge of stability, and forgets them after six in a row that are not."""
    at_edge = attempt.stiffness > 2
    calm = xp.where(at_edge, 0, counts[1] + 1)
    return xp.where(calm >= 6, 0, counts[0] + at_edge), calm
