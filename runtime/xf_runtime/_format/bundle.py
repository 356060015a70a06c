"""Everything that scoring needs from a model, read into memory."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from xf_runtime._base import BackendError, InputError, ModelError, opt
from xf_runtime._format.engine_file import ENGINE_BACKENDS, EngineFile, record_path
from xf_runtime._format.graph_file import PRECISIONS, GraphFile, graph_name
from xf_runtime._format.uploads import model_path


@dataclass(frozen=True)
class Bundle:
    graph: GraphFile
    engines: dict[str, EngineFile] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    """Why an engine that is in the folder cannot be used, by backend."""
    precision: str | None = None
    """The precision that the caller asked for, if any."""

    @classmethod
    def read(cls, model: str | PathLike[str], backend: str, precision: str | None) -> "Bundle":
        model = model_path(model)
        # A precision with no graph of its own is made from the fp32 one by its backend.
        stored = precision if precision in (None, *PRECISIONS) else "fp32"
        bundle = cls(GraphFile.read(model, stored), precision=precision)
        for name in ENGINE_BACKENDS:
            if name == backend or (backend == "auto" and record_path(model, name).exists()):
                try:
                    bundle.engines[name] = _engine(model, name, precision)
                except (BackendError, ModelError, InputError) as error:
                    if name == backend:
                        raise
                    bundle.unusable[name] = str(error)
        return bundle

    def files(self) -> dict[str, bytes]:
        """Return the files' contents by their paths in a model's folder, the graph first."""
        files = {graph_name(self.graph.precision): self.graph.content}
        for engine in self.engines.values():
            files |= engine.files()
        return files

    @classmethod
    def of_files(cls, files: dict[str, bytes], precision: str | None) -> "Bundle":
        name, content = next(iter(files.items()))
        engines = {
            backend: EngineFile.parse(Path(), backend, lambda path: files[path.as_posix()])
            for backend in ENGINE_BACKENDS
            if record_path(Path(), backend).as_posix() in files
        }
        return cls(GraphFile.parse(content, name), engines, precision=precision)

    def precision_on(self, backend: str) -> str:
        if backend in self.engines:
            return self.engines[backend].record.precision
        return self.precision or self.graph.precision

    def why_no_engine(self, backend: str) -> str | None:
        return None if backend in self.engines else self.unusable.get(backend, "not built.")


def _engine(model: Path, backend: str, precision: str | None) -> EngineFile:
    engine = EngineFile.read(model, backend)
    if precision not in (None, engine.record.precision):
        raise BackendError(
            f"{engine.name} was built in {engine.record.precision}, not {precision}. Leave out "
            f"{opt.precision}, or build it again with that precision."
        )
    return engine
