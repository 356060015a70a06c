"""Compiles the native kernel: as hatchling's build hook, or in place with `python build.py`.

The compiler is Zig's build of Clang, which pip installs. So a machine needs no compiler of its own,
and every wheel holds the same instructions and runs on any glibc from 2.17.
"""

import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent
IN_PACKAGE = "xf_runtime/_backends/native/kernel.so"
ZIG = (sys.executable, "-m", "ziglang", "cc")
FLAGS = (
    *("-std=c++17", "-fno-exceptions", "-fno-rtti", "-fPIC", "-fvisibility=hidden"),
    *("-fno-math-errno", "-Wall", "-Wextra", "-Wshadow", "-Werror"),
)
_AVX2 = "baseline+avx2+fma"
_AVX512 = f"{_AVX2}+avx512f+avx512dq+avx512bw+avx512vl"
# For each variant in kernel.cpp's table, the instructions that it may use.
VARIANTS = {
    "x86_64": {
        "avx512_bf16": f"{_AVX512}+avx512vnni+avx512bf16",
        "avx512": _AVX512,
        "avx2": _AVX2,
        "plain": "baseline",
    },
    "aarch64": {"neon_bf16": "baseline+bf16", "neon": "baseline", "plain": "baseline"},
}


def architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def host() -> str:
    """This machine, as Zig names its targets."""
    systems = {"darwin": "macos.11.0", "win32": "windows-gnu"}
    linux = "linux-gnu.2.17" if platform.libc_ver()[0] == "glibc" else "linux-musl"
    return f"{architecture()}-{systems.get(sys.platform, linux)}"


def platform_tag(target: str) -> str:
    """Return the wheel's tag for a kernel that was compiled for one of Zig's targets.

    Python's own tag describes Python's build, which on macOS may be for two processors, or for a
    minor version that pip does not match.
    """
    machine, _, system = target.partition("-")
    if system.startswith("macos"):
        return f"macosx_11_0_{'arm64' if machine == 'aarch64' else machine}"
    if system == "windows-gnu":
        return "win_arm64" if machine == "aarch64" else "win_amd64"
    return f"{'manylinux_2_17' if system == 'linux-gnu.2.17' else 'linux'}_{machine}"


def compile_kernel(out: Path, target: str, linking: Sequence[str] = ("-shared",)) -> None:
    """Link every variant for `target` into `out`, which a running process may still have open."""
    command = [*ZIG, "-target", target, "-O3", "-s", "-fomit-frame-pointer", *FLAGS]
    units = {"kernel": [str(SOURCES / "kernel.cpp"), "-mcpu=baseline"]} | {
        name: [str(SOURCES / "variant.cpp"), f"-mcpu={cpu}", f"-DXF_VARIANT=xf_{name}"]
        for name, cpu in VARIANTS[target.partition("-")[0]].items()
    }
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        # Zig's own choice is the home folder, which a build's account may not have.
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), folder)

        def run(output: str, *arguments: str) -> str:
            path = str(Path(folder, output))
            subprocess.run([*command, *arguments, "-o", path], check=True, env=caches | os.environ)
            return path

        with ThreadPoolExecutor() as pool:
            objects = list(pool.map(lambda name: run(f"{name}.o", "-c", *units[name]), units))
        Path(run(out.name, "-mcpu=baseline", *linking, *objects)).replace(out)


class KernelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if architecture() not in VARIANTS or importlib.util.find_spec("ziglang") is None:
            self.app.display_warning("Built without the native kernel: scoring will need [cpu].")
        elif version == "editable":
            compile_kernel(SOURCES.parent / IN_PACKAGE, host())
        else:
            self._folder = tempfile.TemporaryDirectory()
            compile_kernel(library := Path(self._folder.name, "kernel.so"), host())
            build_data["force_include"][str(library)] = IN_PACKAGE
            build_data |= {"pure_python": False, "tag": f"py3-none-{platform_tag(host())}"}


if __name__ == "__main__":
    compile_kernel(SOURCES.parent / IN_PACKAGE, host())
