"""Everything that scoring needs from a model, read into memory so that it can be pickled."""

from dataclasses import dataclass
from pathlib import Path

from xf_runtime._engine_file import ENGINE_BACKENDS, EngineFile, record_path
from xf_runtime._errors import BackendError, ExcelFormerError
from xf_runtime._graph_file import PRECISIONS, GraphFile


@dataclass(frozen=True)
class Bundle:
    graph: GraphFile
    engines: dict[str, EngineFile]
    unusable: dict[str, str]
    """Why an engine that is in the folder cannot be used, by backend."""
    precision: str | None = None
    """The one that was asked for."""

    @classmethod
    def read(cls, model: Path, backend: str, precision: str | None) -> "Bundle":
        # A precision with no graph of its own is made from the fp32 one by its backend.
        stored = precision if precision in (None, *PRECISIONS) else "fp32"
        bundle = cls(GraphFile.read(model, stored), {}, {}, precision)
        for name in ENGINE_BACKENDS:
            if name == backend or (backend == "auto" and record_path(model, name).exists()):
                try:
                    bundle.engines[name] = _engine(model, name, precision)
                except ExcelFormerError as error:
                    if name == backend:
                        raise
                    bundle.unusable[name] = str(error)
        return bundle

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
            "--precision, or build it again with that precision."
        )
    return engine
