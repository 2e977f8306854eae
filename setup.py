"""Builds native/cpu into a plain shared library, and native/python into an extension module.

The metadata is in pyproject.toml.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

NATIVE = Path("native/cpu")
PACKAGE = Path("fandhe/backends/cpu")
EMBEDDED_HEADERS = ("abi.h", "interrupts.h", "regions.h", "scalar.h", "vmath.h", "vmath_derived.h")
VARIANTS = ("avx512", "avx2", "neon", "plain")
FLAGS = [
    *("-std=gnu11", "-O2", "-g0", "-Wall", "-Wextra", "-pthread", "-fvisibility=hidden"),
    *("-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fno-wrapv"),
]

LIBRARY = Extension("fandhe.backends.cpu.libfandhe", sorted(map(str, NATIVE.rglob("*.c"))))
DISPATCH = Extension(
    "fandhe.core.dispatch",
    sorted(map(str, Path("native/python").glob("*.c"))),
    depends=sorted(map(str, NATIVE.parent.rglob("*.h"))),
    # As system headers, NumPy's are not held to our warnings.
    extra_compile_args=[*FLAGS, "-O3", "-isystem", numpy.get_include()],
)


class BuildLibrary(build_ext):
    """Compiles kernels.c and linalg.c for every instruction set and element type, and the rest once."""

    def get_ext_filename(self, fullname: str) -> str:
        if fullname.endswith("libfandhe"):
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def run(self) -> None:
        super().run()
        # Parsing abi.h at run time would take as long as all the rest of a cached first call.
        declarations = cffi.FFI()
        declarations.cdef((NATIVE / "abi.h").read_text())
        declarations.set_source("fandhe.backends.cpu._abi", None)
        library = Path(self.get_ext_fullpath(LIBRARY.name))
        declarations.emit_python_code(str(library.with_name("_abi.py")))

    def build_extension(self, ext: Extension) -> None:
        if ext.name != LIBRARY.name:
            super().build_extension(ext)
            return

        def compile_unit(source: str, folder: str, defines: list[str]) -> str:
            output = os.path.join(self.build_temp, folder)
            return str(self.compiler.compile([source], output, extra_postargs=FLAGS + defines)[0])

        template = str(NATIVE / "kernels.c")
        units = [
            (template, name, [f"-DFD_{variant.upper()}", f"-DFD_BITS={bits}", f"-DFD_KERNELS={name}"])
            for variant in VARIANTS
            for bits in (32, 64)
            for name in [f"fd_{variant}_f{bits}"]
        ]
        linalg = str(NATIVE / "linalg/linalg.c")
        units += [
            (linalg, name, [f"-DFD_{variant.upper()}", f"-DFD_COMPLEX={flag}", f"-DFD_LINALG={name}"])
            for variant in VARIANTS
            for flag, name in enumerate((f"fd_{variant}_real", f"fd_{variant}_complex"))
        ]
        partials = str(NATIVE / "special/partials.c")
        units += [
            (partials, f"jets_{size}", [f"-DFD_JET_SIZE={size}", f"-DFD_PARTIALS=fd_partials_{size}"])
            for size in (2, 4, 64)
        ]
        templates = {unit[0] for unit in units}
        units += [(str(source), "common", []) for source in ext.sources if source not in templates]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda unit: compile_unit(*unit), units))
        self.compiler.link_shared_object(
            objects, self.get_ext_fullpath(ext.name), libraries=["m"], extra_postargs=["-pthread"]
        )


class BuildWithHeaders(build_py):
    """Ships the headers that generated code embeds. An editable install reads them in place."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        for backend in ("gpu", "cuda", "metal"):
            self.copy_tree(
                str(NATIVE.parent / backend), str(Path(self.build_lib, PACKAGE.parent, backend, "include"))
            )
        include = Path(self.build_lib, PACKAGE, "include")
        self.mkpath(str(include))
        for header in NATIVE.glob("*.h"):
            if header.name in EMBEDDED_HEADERS:
                self.copy_file(str(header), str(include / header.name))


setup(
    ext_modules=[LIBRARY, DISPATCH],
    cmdclass={"build_ext": BuildLibrary, "build_py": BuildWithHeaders},
)
