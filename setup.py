"""Builds the C kernels. Without a working compiler the install goes on, and runs on numpy alone."""

import os
import platform
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

MODULE = "refonnx.native._kernels"
KERNELS = Path("kernels")
# Such a Python has no stable ABI and no wheel of RE2, and no dependency marker can tell it.
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
DEPENDENCIES = [
    "numpy>=2.0",
    "onnx>=1.19",
    "ml_dtypes>=0.5.1",
    "cffi>=1.16",
    "hypothesis>=6.130",
    "jinja2>=3.1",
    "rich>=13",
    *([] if FREE_THREADED else ["google-re2>=1.1.20240501"]),
]
DRIVER = ["driver", "levels", "product_driver", "threads", "window_driver"]
DRIVER += ["recurrence", "resampling", "selection"]
FAMILIES = [
    *("reductions", "arithmetic", "rows", "thin", "activations"),
    *("elementary", "casts", "products", "windows"),
]

# Nothing here changes a value. Not keeping errno and exception flags lets the loops vectorise.
FLAGS = [
    *("-std=c11", "-O3", "-g0", "-Wall", "-Wextra", "-pthread", "-fvisibility=hidden"),
    *("-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl"))]
X86_LEVELS = {"avx2": AVX2, "avx512": [*AVX512, "-mprefer-vector-width=512"]}


def builds_for_x86() -> bool:
    """A universal macOS build is for Arm too, so it gets the baseline alone."""
    target = sysconfig.get_platform() + os.environ.get("ARCHFLAGS", "")
    return platform.machine() == "x86_64" and "universal" not in target and "arm64" not in target


def units(x86: bool) -> list[tuple[str, str, list[str]]]:
    """Each source file, once for each level that it is built for, with that level's flags."""
    levels = {"baseline": [], **(X86_LEVELS if x86 else {})}
    loops = [
        (family, level, [f"-DLEVEL={level}", *flags])
        for family in FAMILIES
        for level, flags in levels.items()
    ]
    return loops + [(name, "shared", ["-DX86_LEVELS"] if x86 else []) for name in DRIVER]


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        wanted = units(builds_for_x86())
        try:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                ext.extra_objects = list(pool.map(self.compile_unit, *zip(*wanted, strict=True)))
        except OSError as error:
            raise CompileError(error) from error
        ext.sources = [self.write_binding()]
        self.force = True
        super().build_extension(ext)

    def compile_unit(self, name: str, level: str, flags: list[str]) -> str:
        source, folder = str(KERNELS / f"{name}.c"), os.path.join(self.build_temp, level)
        os.makedirs(os.path.join(folder, KERNELS), exist_ok=True)
        return self.compiler.compile([source], folder, extra_postargs=[*FLAGS, *flags])[0]

    def write_binding(self) -> str:
        ffi, path = FFI(), os.path.join(self.build_temp, "binding.c")
        ffi.cdef((KERNELS / "kernels.h").read_text(encoding="utf-8"))
        ffi.set_source(MODULE, '#include "common.h"')
        ffi.emit_c_code(path)
        return path

    def copy_file(self, source, target, *args, **kwargs):
        """By rename, so that a process that has the old module loaded is not disturbed."""
        _, copied = super().copy_file(source, f"{target}.new", *args, **kwargs)
        os.replace(f"{target}.new", target)
        return target, copied


if __name__ == "__main__":
    setup(
        install_requires=DEPENDENCIES,
        ext_modules=[
            Extension(
                MODULE,
                sources=[],
                include_dirs=[str(KERNELS)],
                libraries=["m"],
                extra_link_args=["-pthread"],
                py_limited_api=not FREE_THREADED,
                optional=True,
            )
        ],
        cmdclass={"build_ext": BuildKernels},
        options={} if FREE_THREADED else {"bdist_wheel": {"py_limited_api": "cp311"}},
    )
