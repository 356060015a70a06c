"""A built engine in a model's `engines/` folder, with the record of what it belongs to."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from xf_runtime._base import BackendError, ModelError, NoDeviceError, damaged, write_bytes
from xf_runtime._format.card import digest, read_model_file, sha256
from xf_runtime._format.graph_file import GraphFile

ENGINES_FOLDER = "engines"
_SUFFIXES = {"fused": ".cubin", "tensorrt": ".plan"}
_FLAGS = {"fused": "--fused", "tensorrt": "--trt"}
ENGINE_BACKENDS = tuple(_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The parameters with which a fused kernel is launched."""

    function: str
    threads: int
    shared_bytes: int
    rows_per_block: int
    weight_offsets: list[int]


@dataclass(frozen=True, kw_only=True)
class EngineRecord:
    backend: str
    graph_sha256: str
    precision: str
    library: str
    library_version: str
    gpu: str | None
    """The name of the GPU that the engine is tied to, if any."""
    gpu_arch: int | None
    """The compute capability that the engine is tied to, such as 90."""
    max_batch: int
    launch: Launch | None = None


@dataclass(frozen=True)
class EngineFile:
    record: EngineRecord
    content: bytes
    weights: bytes = b""
    """A fused kernel's weights, from a file beside the kernel. A TensorRT plan embeds them."""
    name: str = "the engine"

    @property
    def remedy(self) -> str:
        return _remedy(self.record.backend)

    def built_from(self, graph: GraphFile) -> "EngineFile":
        """Return this engine, recorded as built from another graph with the same weights."""
        return replace(self, record=replace(self.record, graph_sha256=graph.sha256))

    def files(self) -> dict[str, bytes]:
        """Return contents by path in a model's folder. The record names the rest, so is last."""
        backend = self.record.backend
        checksum = sha256(self.content + self.weights)
        path = _engine_path(Path(), backend, checksum)
        fields = asdict(self.record) | {"engine_sha256": checksum}
        text = json.dumps(fields | {"sha256": digest(fields)}, indent=2) + "\n"
        files = {path: self.content, path.with_suffix(".weights"): self.weights}
        files[record_path(Path(), backend)] = text.encode()
        return {path.as_posix(): content for path, content in files.items() if content}

    def write(self, folder: Path) -> Path:
        """Write the files, and return the engine's path.

        An earlier engine stays whole until the new record replaces the old one.
        """
        files = {folder / name: content for name, content in self.files().items()}
        for path, content in files.items():
            write_bytes(path, content)
        for old in set(folder.glob(f"{ENGINES_FOLDER}/{self.record.backend}-*")) - files.keys():
            old.unlink()
        return next(iter(files))

    @classmethod
    def parse(cls, folder: Path, backend: str, read: Callable[[Path], bytes]) -> "EngineFile":
        remedy = _remedy(backend)
        where = record_path(folder, backend)
        try:
            fields = json.loads(read(where))
            if fields.pop("sha256") != digest(fields):
                raise damaged(where, "its checksum does not match", remedy)
            checksum = fields.pop("engine_sha256")
            launch = fields.pop("launch")
            record = EngineRecord(**fields, launch=launch and Launch(**launch))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(where, "it is not an engine's record", remedy) from error
        path = _engine_path(folder, backend, checksum)
        content = read(path)
        weights = read(path.with_suffix(".weights")) if record.launch else b""
        if sha256(content + weights) != checksum:
            raise damaged(path, "its checksum does not match", remedy)
        return cls(record, content, weights, str(path))

    @classmethod
    def read(cls, folder: Path, backend: str) -> "EngineFile":
        """Read the folder's engine for `backend`, and check it against the graph beside it."""
        remedy = _remedy(backend)
        if not folder.is_dir():
            raise BackendError(f"{folder} is one graph, and engines live in a model's folder.")
        if not record_path(folder, backend).exists():
            raise BackendError(f"{folder} has no {backend} engine. {remedy}")
        engine = cls.parse(folder, backend, read_model_file)
        graph = GraphFile.read(folder, engine.record.precision)
        if not graph.was(engine.record.graph_sha256):
            raise ModelError(
                f"{engine.name} was built from another graph than {graph.name}. {remedy}"
            )
        return engine

    def require_gpu(self, name: str, arch: int) -> None:
        record = self.record
        if record.gpu not in (None, name) or record.gpu_arch not in (None, arch):
            raise NoDeviceError(
                f"{self.name} was built for another GPU, {record.gpu or f'sm_{record.gpu_arch}'}; "
                f"this one is {name} (sm_{arch}). {self.remedy}"
            )


def record_path(folder: Path, backend: str) -> Path:
    return folder / ENGINES_FOLDER / f"{backend}.json"


def _engine_path(folder: Path, backend: str, checksum: str) -> Path:
    return folder / ENGINES_FOLDER / f"{backend}-{checksum[:12]}{_SUFFIXES[backend]}"


def _remedy(backend: str) -> str:
    return f"Build it with xf-export {_FLAGS[backend]} on the machine that scores."
