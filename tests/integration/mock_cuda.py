"""NVIDIA's libraries, mocked beneath the real cuda-bindings and onnxruntime-gpu.

Each is compiled from a line for each function, which calls the method here of that name, or else
succeeds and does nothing. Device memory is the host's. Loading them cannot be undone, so they need
a process of their own, which must end with os._exit.
"""

import ctypes
import re
import subprocess
import threading
from collections import Counter
from ctypes import c_int, c_int64, c_void_p

import numpy as np

N_ARGUMENTS = 11
DRIVER = [
    *("cuGetProcAddress_v2", "cuInit", "cuDriverGetVersion", "cuDeviceGetCount", "cuDeviceGet"),
    *("cuDeviceGetName", "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent"),
    *("cuDevicePrimaryCtxRelease", "cuCtxPopCurrent", "cuCtxSynchronize", "cuMemGetInfo"),
    *("cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemFreeHost", "cuMemcpyHtoD"),
    *("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync", "cuStreamCreate"),
    *("cuStreamDestroy", "cuStreamSynchronize", "cuModuleLoadData", "cuModuleUnload"),
    *("cuModuleGetFunction", "cuFuncSetAttribute", "cuLaunchKernel"),
]
Handler = ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(c_int64))


def imported_by(library):
    """The CUDA functions that a shared library needs, by the soname that must have them."""
    listed = subprocess.run(
        ["nm", "-D", "-u", library], check=True, capture_output=True, text=True
    ).stdout
    needed = subprocess.run(
        ["readelf", "-d", library], check=True, capture_output=True, text=True
    ).stdout
    found = {soname: [] for soname in re.findall(r"\[(libcu\S+)\]", needed)}
    for name, soname in re.findall(r" (_*cu\w+)(?:@(\S+))?", listed):
        found[soname or "libcuda.so.1"].append(name)
    return found


def put(address, value, kind=c_int):
    kind.from_address(address).value = value


class MockCuda:
    def __init__(self, folder, libraries, n_devices=1):
        self.n_devices, self.memory, self.faults, self.launch = n_devices, {}, [], None
        self.open = Counter()
        self._contexts, self._handler, self._libraries = (
            threading.local(),
            Handler(self._handle),
            {},
        )
        for soname, names in libraries.items():
            self._libraries[soname] = library = ctypes.CDLL(
                self._built(folder, soname, names), ctypes.RTLD_GLOBAL
            )
            put(
                ctypes.addressof(c_void_p.in_dll(library, "handler")),
                ctypes.cast(self._handler, c_void_p).value,
                c_void_p,
            )

    def _built(self, folder, soname, names):
        letters = [f"a{i}" for i in range(N_ARGUMENTS)]
        lines = ["int (*handler)(const char*, long*);"]
        for name in names:
            call = (
                f'handler("{name}", (long[]){{{", ".join(letters)}}})'
                if hasattr(self, name)
                else "0"
            )
            lines.append(f"long {name}(long {', long '.join(letters)}) {{ return {call}; }}")
        (folder / "mock.c").write_text("\n".join(lines))
        linking = f"-Wl,-soname,{soname},--default-symver,-Bsymbolic"
        subprocess.run(
            ["cc", "-shared", "-fPIC", linking, folder / "mock.c", "-o", folder / soname],
            check=True,
        )
        return folder / soname

    def _handle(self, name, arguments):
        try:
            method = getattr(self, name.decode())
            return method(*arguments[: method.__code__.co_argcount - 1]) or 0
        except Exception as error:
            self.faults.append((name, error))
            return 1

    @property
    def device(self):
        return self._contexts.stack[-1] - 1

    def allocate(self, size, device):
        space = np.full(size + 256, 0xFF, np.uint8)  # NaNs
        block = space[-space.ctypes.data % 256 :][:size]
        self.memory[block.ctypes.data] = block, device
        return block.ctypes.data

    def view(self, address, size=None):
        """Of the current device's memory, to the end of its block, which `size` must not pass."""
        start = max(start for start in list(self.memory) if start <= address)
        block, device = self.memory[start]
        assert device == self.device
        assert address + (size or 1) <= start + len(block)
        return block[address - start :][:size]

    def cuGetProcAddress_v2(self, name, out, version, flags, status):
        name = ctypes.string_at(name).decode()
        function = getattr(self._libraries["libcuda.so.1"], name, None)
        put(out, function and ctypes.cast(function, c_void_p).value, c_void_p)

    def cuDriverGetVersion(self, out):
        put(out, 13_000)

    def cuDeviceGetCount(self, out):
        put(out, self.n_devices)

    def cuDeviceGet(self, out, index):
        put(out, c_int(index).value)

    def cuDeviceGetName(self, out):
        ctypes.memmove(out, b"Mock\0", 5)

    def cuDeviceGetAttribute(self, out, attribute):
        put(out, {75: 9, 76: 0}.get(c_int(attribute).value, 1024))

    def cuDevicePrimaryCtxRetain(self, out, device):
        self.open["contexts"] += 1
        put(out, c_int(device).value + 1, c_void_p)

    def cuDevicePrimaryCtxRelease(self):
        self.open["contexts"] -= 1

    def cuCtxPushCurrent(self, context):
        vars(self._contexts).setdefault("stack", []).append(context)

    def cuCtxPopCurrent(self):
        self._contexts.stack.pop()

    def cuMemGetInfo(self, free, total):
        put(free, 2**32, c_int64)
        put(total, 2**33, c_int64)

    def cuMemAlloc(self, out, size):
        put(out, self.allocate(size, self.device), c_void_p)

    def cuMemHostAlloc(self, out, size):
        put(out, self.allocate(size, None), c_void_p)

    def cuMemFree(self, address):
        del self.memory[address]

    cuMemFreeHost = cuMemFree

    def cuMemcpyHtoD(self, destination, source, size):
        ctypes.memmove(self.view(destination, size).ctypes.data, source, size)

    cuMemcpyHtoDAsync = cuMemcpyHtoD

    def cuMemcpyDtoHAsync(self, destination, source, size):
        self.open["copies to the host"] += 1
        ctypes.memmove(destination, self.view(source, size).ctypes.data, size)

    def cuMemcpyDtoDAsync(self, destination, source, size):
        self.view(destination, size)[:] = self.view(source, size)

    def cuStreamCreate(self, out):
        self.open["streams"] += 1
        put(out, 16, c_void_p)

    def cuStreamDestroy(self):
        self.open["streams"] -= 1

    def cuModuleLoadData(self, out, image):
        assert ctypes.string_at(image, 4) == b"\x7fELF"
        self.open["modules"] += 1
        put(out, 16, c_void_p)

    def cuModuleUnload(self):
        self.open["modules"] -= 1

    def cuLaunchKernel(self, function, x, y, z, threads, ty, tz, shared, stream, parameters):
        places = (c_void_p * 9).from_address(parameters)
        kinds = [c_int64] * 6 + [c_int] + [c_int64] * 2
        values = [kind.from_address(place).value for kind, place in zip(kinds, places, strict=True)]
        self.launch([c_int(size).value for size in (x, y, z, threads, ty, tz)], values)

    # What onnxruntime asks of the CUDA runtime and of cuBLAS.

    cudaGetDeviceCount, cudaMemGetInfo = cuDeviceGetCount, cuMemGetInfo
    cudaDriverGetVersion = cudaRuntimeGetVersion = cuDriverGetVersion
    cudaDeviceGetAttribute = cuDeviceGetAttribute

    def cudaGetDevice(self, out):
        put(out, 0)

    def cudaMalloc(self, out, size):
        put(out, self.allocate(size, 0), c_void_p)

    cudaMallocHost = cudaHostAlloc = cudaMalloc

    def cudaGetDeviceProperties(self, out):
        """The struct's layout changes between versions, so every number in it is made 9."""
        np.ctypeslib.as_array((c_int * 200).from_address(out))[:] = 9

    def cudaStreamIsCapturing(self, stream, out):
        put(out, 0)
