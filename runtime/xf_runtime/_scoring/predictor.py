"""`Predictor`: the one path from batches to outputs, for programs, `xf-score` and Spark."""

import copy
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._backends import Runner, choose_runner
from xf_runtime._base import (
    Encoded,
    ExcelFormerError,
    Floats,
    InputError,
    ModelError,
    overlapped,
    thread_count,
)
from xf_runtime._encoding import Encoder, Repairs
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Monitor
from xf_runtime._scoring.options import ScoringOptions, check_keep
from xf_runtime._tables import (
    TABLE_NAME,
    Batch,
    ReadOptions,
    Request,
    Source,
    split_table,
    to_table,
)

_MOST_FEEDERS = 8


class Predictor:
    """Scores raw rows with an exported model. Make one with `Predictor.load`.

    A table is a pandas or polars dataframe, an Arrow table or record batch, a dict of columns, or
    a 2-D array with the model's `columns` in order. Threads may share one predictor, and its
    pickle carries the model.
    """

    __module__ = "xf_runtime"  # the name that pickles store, which must outlive any move

    def __init__(self, bundle: Bundle, options: ScoringOptions) -> None:
        card = bundle.graph.card
        self._bundle, self._options, self._schema = bundle, options, card.schema
        self._encoder = Encoder(card.schema, options.on_bad_value)
        self._monitor = Monitor(card)
        self._threads = thread_count(options.threads)
        runner, passed_over = choose_runner(
            bundle, options.backend, self._threads, options.device_index, gpu=options.use_gpu
        )
        self._runner: Runner | None = runner
        self._setup: dict[str, Any] = {
            "model_sha256": bundle.graph.sha256,
            "backend": runner.name,
            "precision": runner.precision,
            "hardware": runner.backend.hardware,
            "threads": self._threads,
            "passed_over": passed_over,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {"files": self._bundle.files(), "options": asdict(self._options)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The copy chooses its backend and threads on its own machine, and counts from zero."""
        options = ScoringOptions.from_plain(state["options"])
        Predictor.__init__(self, Bundle.of_files(state["files"], options.precision), options)

    @classmethod
    def load(
        cls,
        model: str | PathLike[str],
        backend: str = "auto",
        precision: str | None = None,
        threads: int | None = None,
        device_index: int = 0,
        on_bad_value: str = "error",
        date_format: str | None = None,
    ) -> Self:
        """Load a model's folder or one `.onnx` file, and check it against its probes.

        Args:
            backend: "auto" takes the fastest that passes the check. A named one runs or fails.
            precision: "fp32", "fp16", "int8", "bf16" or "int16". By default an engine's, or fp32.
            threads: by default, the cores that CPU affinity and the container's quota allow.
            device_index: which GPU to use.
            on_bad_value: "error", or "missing" to count an unreadable cell and go on.
            date_format: a strptime pattern for dates that are text, such as "%d/%m/%Y".
        """
        options = ScoringOptions(
            backend=backend,
            precision=precision,
            threads=threads,
            device_index=device_index,
            on_bad_value=on_bad_value,
            reading=ReadOptions(date_format=date_format),
        )
        return cls(Bundle.read(Path(model), backend, precision), options)

    @property
    def task(self) -> str:
        """One of "binary", "multiclass" and "regression"."""
        return self._schema.target.task

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a regression."""
        return list(self._schema.target.classes)

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        return list(self._schema.names)

    @property
    def backend(self) -> str:
        return str(self._setup["backend"])

    def predict(self, table: Any) -> NDArray[Any]:
        """The likeliest label, or the value, for each row."""
        return self._schema.target.outputs.predictions(
            self._outputs(self._read(table), self._source())
        )

    def predict_proba(self, table: Any) -> Floats:
        """Probabilities, [rows, classes]."""
        if not self.classes:
            raise InputError("This model is a regression, with no probabilities. Use predict.")
        return self._outputs(self._read(table), self._source())

    def score(self, table: Any, keep: Sequence[str] = ()) -> pa.Table:
        """The kept columns, then `prediction`, then `probability_<label>` for each class."""
        return next(self.score_batches([table], keep))

    def score_batches(self, batches: Iterable[Any], keep: Sequence[str] = ()) -> Iterator[pa.Table]:
        """`score` for each table in turn. Only one is held at a time."""
        keep = check_keep(keep, self._schema.target)

        def results() -> Iterator[pa.Table]:
            source, n_rows = self._source(), 0
            for data in batches:
                table = self._read(data, keep)
                yield self._results(table, keep, self._outputs(table, source, n_rows))
                n_rows += len(table)

        return results()

    def report(self) -> dict[str, Any]:
        """Counts and drift over all the rows that this object has scored, ready for JSON."""
        return copy.deepcopy(self._setup) | self._monitor.report()

    def close(self) -> None:
        """Free the backend, once any calls in progress have finished."""
        self._runner = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Predictor of {self._schema.target.name!r}: {self.task}, {self.backend}>"

    def _source(self) -> Source:
        return Source(TABLE_NAME, date_format=self._options.reading.date_format)

    def _read(self, data: Any, keep: Sequence[str] = ()) -> pa.Table:
        schema = self._schema
        layouts = (schema.names, schema.table_columns)
        return to_table(data, Request.keeping(schema.names, keep), layouts)

    def _outputs(self, table: pa.Table, source: Source, first_row: int = 0) -> Floats:
        scored = self._stream(split_table(table, source, first_row))
        return np.concatenate([outputs for _, outputs in scored])

    def _results(
        self, table: pa.Table, keep: Sequence[str], outputs: Floats, *, labels_as_text: bool = False
    ) -> pa.Table:
        kind = self._schema.target.outputs
        scored = kind.arrays(outputs, labels_as_text=labels_as_text)
        return pa.table([*(table[name] for name in keep), *scored], [*keep, *kind.columns])

    def _stream(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Floats]]:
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
            return batch, self._encoder.encode(batch) if self._encoder.learns_from(batch) else None

        def finish(item: tuple[Batch, tuple[Encoded, Repairs] | None]) -> tuple[Batch, Floats]:
            batch, encoded = item
            rows, repairs = encoded or self._encoder.encode(batch)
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
