"""How generated code tells Python what became of a call."""

import enum

# The numbers in `report`: a failed check and its two extremes; from `WATCH`, the two that `interrupted`
# keeps; and from `REPORT_HEAD`, when timing, the nanoseconds and the runs of each step.
WATCH = 3
REPORT_HEAD = 5


class Status(enum.IntEnum):
    """What `fd_run` returns, other than 0."""

    CHECK_FAILED = 1
    HOST_FAILED = 2
    OUT_OF_MEMORY = 3
    FAR_ANGLE = 4
    STACK_FULL = 5
    NAN_PRODUCT = 6


def leave_if(condition: str, status: Status) -> str:
    return f"if ({condition}) return {status.value}; /* {status.name} */"


def pass_on(call: str) -> str:
    """Makes a call, and returns its status unless that is 0."""
    return f"{{ int status = {call}; if (status) return status; }}"
