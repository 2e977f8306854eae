"""The few messages that we send to Foundation and Metal, through the Objective-C runtime.

Ownership is Cocoa's: what `alloc` or a `new...` message returns must be released, and any other object
lives only until the enclosing `pool()` ends, unless it is retained.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from fandhe.core.errors import DeviceError

RUNTIME_LIBRARY = "/usr/lib/libobjc.A.dylib"
METAL_LIBRARY = "/System/Library/Frameworks/Metal.framework/Metal"

DECLARATIONS = """
typedef void *id;
typedef long NSInteger;
typedef unsigned long NSUInteger;
typedef struct { NSUInteger width, height, depth; } MTLSize;

id objc_lookUpClass(const char *name);
void *sel_registerName(const char *name);
void objc_msgSend(void);
id MTLCopyAllDevices(void);
"""

# For each class or protocol, the selectors with their result and argument types.
MESSAGES: dict[str, dict[str, tuple[str, ...]]] = {
    "NSObject": {"alloc": ("id",), "init": ("id",), "retain": ("id",), "release": ("void",)},
    "NSAutoreleasePool": {"drain": ("void",)},
    "NSArray": {"count": ("NSUInteger",), "objectAtIndex:": ("id", "NSUInteger")},
    "NSString": {
        "stringWithCString:encoding:": ("id", "const char *", "NSUInteger"),
        "UTF8String": ("const char *",),
    },
    "NSError": {"code": ("NSInteger",), "localizedDescription": ("id",)},
    "MTLDevice": {
        "supportsFamily:": ("bool", "NSInteger"),
        "maxBufferLength": ("NSUInteger",),
        "recommendedMaxWorkingSetSize": ("uint64_t",),
        "newCommandQueue": ("id",),
        "newBufferWithLength:options:": ("id", "NSUInteger", "NSUInteger"),
        "newLibraryWithSource:options:error:": ("id", "id", "id", "id *"),
        "newComputePipelineStateWithFunction:error:": ("id", "id", "id *"),
    },
    "MTLCompileOptions": {
        "setFastMathEnabled:": ("void", "bool"),
        "setLanguageVersion:": ("void", "NSUInteger"),
    },
    "MTLLibrary": {"newFunctionWithName:": ("id", "id")},
    "MTLComputePipelineState": {"maxTotalThreadsPerThreadgroup": ("NSUInteger",)},
    "MTLBuffer": {"contents": ("void *",), "gpuAddress": ("uint64_t",)},
    "MTLCommandQueue": {"commandBuffer": ("id",)},
    "MTLCommandBuffer": {
        "computeCommandEncoder": ("id",),
        "commit": ("void",),
        "waitUntilCompleted": ("void",),
        "status": ("NSUInteger",),
        "error": ("id",),
    },
    "MTLCommandEncoder": {"endEncoding": ("void",)},
    "MTLComputeCommandEncoder": {
        "setComputePipelineState:": ("void", "id"),
        "setBytes:length:atIndex:": ("void", "const void *", "NSUInteger", "NSUInteger"),
        "setBuffer:offset:atIndex:": ("void", "id", "NSUInteger", "NSUInteger"),
        "useResource:usage:": ("void", "id", "NSUInteger"),
        "dispatchThreadgroups:threadsPerThreadgroup:": ("void", "MTLSize", "MTLSize"),
    },
}

CONSTANTS = {
    "NSUTF8StringEncoding": 4,
    "MTLGPUFamilyApple7": 1007,
    "MTLGPUFamilyMetal3": 5001,
    "MTLLanguageVersion3_0": 3 << 16,
    "MTLResourceStorageModeShared": 0,
    "MTLResourceUsageRead": 1,
    "MTLResourceUsageWrite": 2,
    "MTLCommandBufferStatusCompleted": 4,
    "MTLCommandBufferStatusError": 5,
    "MTLCommandBufferErrorOutOfMemory": 8,
}


class Runtime:
    """The loaded libraries. Raises OSError if either is missing."""

    def __init__(self) -> None:
        import cffi

        self.ffi: Any = cffi.FFI()
        self.ffi.cdef(DECLARATIONS)
        self._objc: Any = self.ffi.dlopen(RUNTIME_LIBRARY)
        self._metal: Any = self.ffi.dlopen(METAL_LIBRARY)
        self._messages = {
            selector: self._message(selector, *types)
            for messages in MESSAGES.values()
            for selector, types in messages.items()
        }

    def _message(self, selector: str, result: str, *arguments: str) -> tuple[Callable[..., Any], Any]:
        # On arm64, objc_msgSend must be called with the method's exact type, never as a variadic function.
        signature = f"{result} (*)({', '.join(['id', 'void *', *arguments])})"
        function = self.ffi.cast(signature, self._objc.objc_msgSend)
        return function, self._objc.sel_registerName(selector.encode())

    def send(self, receiver: Any, selector: str, *arguments: Any) -> Any:
        function, name = self._messages[selector]
        return function(receiver, name, *arguments)

    def new(self, class_name: str) -> Any:
        return self.send(self.send(self._objc.objc_lookUpClass(class_name.encode()), "alloc"), "init")

    @contextlib.contextmanager
    def pool(self) -> Iterator[None]:
        pool = self.new("NSAutoreleasePool")
        try:
            yield
        finally:
            self.send(pool, "drain")

    @contextlib.contextmanager
    def releasing(self, owned: Any) -> Iterator[Any]:
        try:
            yield owned
        finally:
            self.send(owned, "release")

    def string(self, text: str) -> Any:
        strings = self._objc.objc_lookUpClass(b"NSString")
        encoding = CONSTANTS["NSUTF8StringEncoding"]
        return self.send(strings, "stringWithCString:encoding:", text.encode(), encoding)

    def text(self, string: Any) -> str:
        characters = self.send(string, "UTF8String")
        return str(self.ffi.string(characters), errors="replace") if characters else ""

    def reason(self, error: Any) -> str:
        return self.text(self.send(error, "localizedDescription")) or "Metal gave no reason"

    def suitable_gpu(self) -> Any:
        """The first GPU with SIMD-group matrices and GPU addresses, retained, or None."""
        families = CONSTANTS["MTLGPUFamilyApple7"], CONSTANTS["MTLGPUFamilyMetal3"]
        # MTLCreateSystemDefaultDevice can find none in a process that has not linked Core Graphics.
        with self.pool(), self.releasing(self._metal.MTLCopyAllDevices()) as gpus:
            for index in range(self.send(gpus, "count")):
                gpu = self.send(gpus, "objectAtIndex:", index)
                if all(self.send(gpu, "supportsFamily:", family) for family in families):
                    return self.send(gpu, "retain")
        return None


def find_gpu() -> tuple[Runtime, Any]:
    """The runtime, and an MTLDevice that the caller owns."""
    needs = "It needs a Mac with Apple silicon and macOS 13 or later"
    # macOS keeps its libraries in a shared cache rather than in files, but a framework's folder is there.
    if not os.path.isdir(os.path.dirname(METAL_LIBRARY)):
        raise DeviceError(f"{needs}, and this system has no Metal framework.")
    try:
        runtime = Runtime()
    except OSError as error:
        raise DeviceError(f"{needs}, and Metal did not load: {error}") from None
    gpu = runtime.suitable_gpu()
    if gpu is None:
        raise DeviceError(f"{needs}, and this Mac has no Apple GPU with Metal 3.")
    return runtime, gpu
