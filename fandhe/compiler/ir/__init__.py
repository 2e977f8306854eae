"""The loop IR: a program is a list of steps over flat buffers. It says nothing of any device."""

from fandhe.compiler.ir.buffers import Buffer
from fandhe.compiler.ir.program import Program
from fandhe.compiler.ir.regions import Region
from fandhe.compiler.ir.steps import (
    Bundle,
    Chain,
    Check,
    Copy,
    DeviceCall,
    Fence,
    For,
    Gemm,
    HostCall,
    Kernel,
    Nest,
    Pop,
    Push,
    Step,
    Store,
    Strided,
    Swapping,
    Switch,
    While,
)

__all__ = [
    "Buffer",
    "Bundle",
    "Chain",
    "Check",
    "Copy",
    "DeviceCall",
    "Fence",
    "For",
    "Gemm",
    "HostCall",
    "Kernel",
    "Nest",
    "Pop",
    "Program",
    "Push",
    "Region",
    "Step",
    "Store",
    "Strided",
    "Swapping",
    "Switch",
    "While",
]
