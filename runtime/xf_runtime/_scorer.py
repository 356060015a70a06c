"""Batches to outputs: the one path behind `Predictor`, `xf-score` and Spark."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._arrays import Encoded, Floats
from xf_runtime._backends import SCORING_PRECISIONS
from xf_runtime._bundle import Bundle
from xf_runtime._encoding.encoder import ON_BAD_VALUE, Encoder
from xf_runtime._errors import ExcelFormerError, InputError, ModelError, quoted, require_choice
from xf_runtime._monitor import Monitor, Repairs
from xf_runtime._runner import BACKEND_CHOICES, Runner, choose_runner
from xf_runtime._schema import Target
from xf_runtime._tables.batch import Batch, ReadOptions
from xf_runtime._threads import overlapped, thread_count

_MOST_FEEDERS = 8


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    backend: str = "auto"
    precision: str | None = None
    threads: int | None = None
    device_index: int = 0
    use_gpu: bool = True
    """Whether "auto" may take one."""
    on_bad_value: str = "error"
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, BACKEND_CHOICES)
        require_choice("on_bad_value", self.on_bad_value, ON_BAD_VALUE)
        if self.precision is not None:
            require_choice("precision", self.precision, SCORING_PRECISIONS)


class Scorer:
    def __init__(self, bundle: Bundle, options: ScoringOptions) -> None:
        self.options = options
        self.schema = bundle.graph.card.schema
        self.encoder = Encoder(self.schema, options.on_bad_value)
        self._bundle = bundle
        self._monitor = Monitor(bundle.graph.card)
        self._labels = np.array(self.schema.target.classes)
        self._threads = thread_count(options.threads)
        runner, self._passed_over = choose_runner(
            bundle, options.backend, self._threads, options.device_index, gpu=options.use_gpu
        )
        self.backend, self._precision = runner.name, runner.precision
        self._hardware = runner.backend.hardware
        self._runner: Runner | None = runner

    @classmethod
    def load(cls, model: Path, options: ScoringOptions) -> "Scorer":
        return cls(Bundle.read(model, options.backend, options.precision), options)

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy chooses its backend and threads on its own machine, and counts from zero."""
        return Scorer, (self._bundle, self.options)

    def stream(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Floats]]:
        """Each batch with its outputs, in order. Inference overlaps all that the caller does."""
        runner = self._runner
        if runner is None:
            raise ExcelFormerError("This predictor has been closed.")

        # A CPU backend spreads each batch over all the threads, so its two feeders take turns: one
        # counts and encodes while the other scores. A GPU needs several feeders at once.
        is_cpu = runner.device == "cpu"
        n_feeders = 2 if is_cpu else min(self._threads, _MOST_FEEDERS)
        turn = threading.Lock() if is_cpu else nullcontext()

        def begin(batch: Batch) -> tuple[Batch, tuple[Encoded, Repairs] | None]:
            """A batch that may change how the next is read must be encoded in its turn."""
            return batch, self.encoder.encode(batch) if self.encoder.learns_from(batch) else None

        def finish(item: tuple[Batch, tuple[Encoded, Repairs] | None]) -> tuple[Batch, Floats]:
            batch, encoded = item
            rows, repairs = encoded or self.encoder.encode(batch)
            with turn:
                outputs = runner.run(rows)
            if not np.isfinite(outputs).all():
                raise ModelError(
                    f"The {runner.name} backend, in {runner.precision}, gave a prediction that is "
                    f"not a number for {batch.source.name}. Score it on the cpu backend in fp32."
                )
            self._monitor.add(rows, repairs, outputs)
            return batch, outputs

        start = time.perf_counter()
        begun = map(begin, batches)
        if self._threads == 1:
            yield from map(finish, begun)
        else:
            yield from overlapped(finish, begun, n_feeders)
        self._monitor.add_time(time.perf_counter() - start)

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        if len(self._labels):
            return np.asarray(self._labels.take(outputs.argmax(axis=1)))
        return outputs[:, 0].astype(np.float64) + self.schema.target.origin

    def check_keep(self, keep: Sequence[str]) -> list[str]:
        return check_keep(keep, self.schema.target)

    def results(
        self, table: pa.Table, keep: Sequence[str], outputs: Floats, *, labels_as_text: bool = False
    ) -> pa.Table:
        target = self.schema.target
        if target.classes:
            # Arrow would write the label 1.0 as 1.
            classes = list(map(str, target.classes)) if labels_as_text else target.classes
            labels = pa.array(classes).take(outputs.argmax(axis=1))
            scored = [labels, *np.ascontiguousarray(outputs.T)]
        else:
            scored = [self.predictions(outputs)]
        return pa.table([*(table[name] for name in keep), *scored], [*keep, *target.result_names])

    def report(self) -> dict[str, Any]:
        return {
            "model_sha256": self._bundle.graph.sha256,
            "backend": self.backend,
            "precision": self._precision,
            "hardware": self._hardware,
            "threads": self._threads,
            "passed_over": dict(self._passed_over),
        } | self._monitor.report()

    def close(self) -> None:
        self._runner = None


def check_keep(keep: Sequence[str], target: Target) -> list[str]:
    names = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    for name in names:
        if name in target.result_names:
            raise InputError(
                f"Column {quoted(name)} cannot be kept: the results have a column of that name. "
                "Rename it."
            )
    return names
