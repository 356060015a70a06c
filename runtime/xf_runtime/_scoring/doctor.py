"""What `xf-inspect --doctor` does. Each check has its own process, since a library may crash."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from xf_runtime._backends import (
    Device,
    choose_variant,
    cpu_session,
    cuda_session,
    has_cuda_build,
    installed_library,
    query_driver,
)
from xf_runtime._base import BackendError, ExcelFormerError, thread_count

_SECONDS = 90
_MARK = "finding: "
# An ONNX graph that gives the softmax of one row of two numbers.
_TINY_GRAPH = bytes.fromhex(
    "08083a3e0a0f0a01781201792207536f66746d61781201675a130a0178120e0a0c080112080a0208"
    "010a02080262130a0179120e0a0c080112080a0208010a02080242040a001012"
)


@dataclass(frozen=True)
class Check:
    run: Callable[[], str]
    """A function that returns what it found, or raises if the backend cannot run."""
    packages: tuple[str, ...]
    """The prefixes of the names of the packages that the backend needs."""
    extra: str
    needs_gpu: bool = True


def _driver() -> str:
    driver = query_driver()
    cuda = f"{driver.cuda // 1000}.{driver.cuda % 1000 // 10}"
    description = f"{', '.join(driver.devices)}; up to CUDA {cuda}"
    with suppress(OSError):
        description += f"; version {Path('/sys/module/nvidia/version').read_text().strip()}"
    return description


def _native() -> str:
    return choose_variant("fp32").name


def _cpu() -> str:
    cpu_session(_TINY_GRAPH).run(None, {"x": np.ones((1, 2), np.float32)})
    return ""


def _cuda() -> str:
    if not has_cuda_build():
        raise BackendError("onnxruntime-gpu is not installed, or onnxruntime has overwritten it.")
    cuda_session(_TINY_GRAPH, 0).run(None, {"x": np.ones((1, 2), np.float32)})
    return ""


def _fused() -> str:
    with closing(Device(0, extra="cubin")) as device:
        if device.arch < 80:
            raise BackendError(f"It needs sm_80 or later, and this GPU is sm_{device.arch}.")
    return "once xf-export --fused has built it"


def _tensorrt() -> str:
    library = installed_library()
    with closing(Device(0, extra="trt")) as device, device.current():
        library.start("Runtime")
    return "once xf-export --trt has built it"


CHECKS = {
    "driver": Check(_driver, (), ""),
    "fused": Check(_fused, ("cuda-bindings", "triton"), "cubin"),
    "tensorrt": Check(_tensorrt, ("tensorrt", "cuda-bindings"), "trt"),
    "cuda": Check(_cuda, ("onnxruntime", "nvidia-cuda-runtime", "nvidia-cudnn"), "gpu"),
    "native": Check(_native, ("excelformer",), "", needs_gpu=False),
    "cpu": Check(_cpu, ("onnxruntime",), "cpu", needs_gpu=False),
}


def diagnose() -> list[dict[str, Any]]:
    """Check the driver and each backend: whether it `can_run`, what was `found`, and a `remedy`."""
    with ThreadPoolExecutor(thread_count(None)) as pool:
        findings = dict(zip(CHECKS, pool.map(_check_in_subprocess, CHECKS), strict=True))
    installed = {
        (package.name or "").lower().replace("_", "-"): package.version
        for package in metadata.distributions()
    }
    has_driver, description = findings["driver"]
    match = re.search(r"CUDA (\d+)", description)
    cuda = int(match[1]) if has_driver and match else 0
    return [
        {
            "name": name,
            "can_run": can_run,
            "found": message,
            "packages": {
                k: v for k, v in sorted(installed.items()) if k.startswith(CHECKS[name].packages)
            },
            "remedy": None if can_run else _remedy(CHECKS[name], cuda),
        }
        for name, (can_run, message) in findings.items()
    ]


def _remedy(check: Check, cuda: int) -> str:
    if not check.extra and not check.needs_gpu:
        return "pip install --force-reinstall --no-deps excelformer"
    steps = []
    if check.needs_gpu and cuda < 12:
        steps.append(
            "get nvidia-smi to list a GPU, with driver 525 or later (in Docker, --gpus all)"
        )
    if "onnxruntime" in check.packages:
        steps.append("pip uninstall onnxruntime onnxruntime-gpu")
    if check.extra:
        suffix = "-cu12" if check.needs_gpu and cuda == 12 else ""
        steps.append(f"pip install 'excelformer[{check.extra}{suffix}]'")
    return "; then ".join(steps)


def _check_in_subprocess(name: str) -> tuple[bool, str]:
    script = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.answer({name!r})"
    try:
        process = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, timeout=_SECONDS
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        return False, f"The check did not finish: {type(error).__name__}."
    _, mark, rest = process.stdout.decode(errors="replace").rpartition(_MARK)
    with suppress(ValueError):
        if mark:
            can_run, message = json.loads(rest.splitlines()[0])
            return can_run, message
    return False, f"The check crashed, with status {process.returncode}."


def answer(name: str) -> None:
    """Run one check, and print its result for the parent process to read."""
    try:
        finding = True, CHECKS[name].run()
    except Exception as error:
        message = str(error) if isinstance(error, ExcelFormerError) else repr(error)
        finding = False, " ".join(message.replace(" Run xf-inspect --doctor.", "").split())[:400]
    sys.stdout.write(f"{_MARK}{json.dumps(finding)}\n")
    sys.stdout.flush()
