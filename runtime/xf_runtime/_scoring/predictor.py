"""`Predictor`: the one path from batches to outputs, for programs, `xf-score` and Spark."""

import copy
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from os import PathLike
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._backends import choose_runner, is_on_gpu, read_devices
from xf_runtime._base import (
    Doubles,
    Encoded,
    Floats,
    InputError,
    fork_gate,
    overlapped,
    thread_count,
)
from xf_runtime._features import Repairs
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Monitor
from xf_runtime._schema import Encoder
from xf_runtime._scoring.explaining import Explainer, Explaining
from xf_runtime._scoring.on_device import run_on_device
from xf_runtime._scoring.options import ScoringOptions, check_keep, result_arrays
from xf_runtime._tables import (
    TABLE_NAME,
    Batch,
    ReadOptions,
    Request,
    Source,
    as_shown,
    pieces_of,
    rows_per_batch,
    spelled_out,
    split_table,
    to_table,
)
from xf_runtime._tasks import Label

_MOST_RUNS = 2**19  # in the explanations of one batch
_NO_EXPLAINING, _NO_EXPLANATIONS = Explaining(), np.zeros((0, 0))


class Scored(NamedTuple):
    batch: Batch
    rows: Encoded
    outputs: Floats
    explanations: Doubles


class Predictor:
    """Scores raw rows with an exported model. Make one with `Predictor.load`.

    A table is a pandas or polars dataframe, an Arrow table or record batch, a dict of columns or
    of one row's values, a list of such rows, or a 2-D array with the model's `columns` in order.
    Threads may share one predictor, and its pickle carries the model.
    """

    __module__ = "xf_runtime"  # the name that pickles store, which must outlive any move

    def __init__(self, bundle: Bundle, options: ScoringOptions) -> None:
        card = bundle.graph.card
        self._bundle, self._options, self._schema = bundle, options, options.applied_to(card.schema)
        self._encoder = Encoder(card.schema, options.on_bad_value)
        self._monitor = Monitor(card)
        self._last_explainer: Explainer | None = None
        self._threads = thread_count(options.threads)
        runner, passed_over = choose_runner(
            bundle, options.backend, self._threads, options.device_index, gpu=options.use_gpu
        )
        self._runner, self._gate = runner, fork_gate()
        self._setup: dict[str, Any] = {
            "model_sha256": bundle.graph.sha256,
            "backend": runner.name,
            "precision": runner.precision,
            "hardware": runner.hardware,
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
        device_index: int | str | Sequence[int] = 0,
        on_bad_value: str = "error",
        date_format: str | None = None,
        decimal: str | None = None,
        threshold: float | None = None,
        time_zone: str | None = None,
        positive: Label | None = None,
    ) -> Self:
        """Load a model's folder or one `.onnx` file, here or in a store, and check its probes.

        Args:
            backend: "auto" takes the fastest that passes the check. A named one runs or fails.
            precision: "fp32", "fp16", "int8", "bf16" or "int16". By default an engine's, or fp32.
            threads: by default, the cores that CPU affinity and the container's quota allow.
            device_index: which GPU to use; or several, or "all", to share out the rows.
            on_bad_value: "error", or "missing" to count an unreadable cell and go on.
            date_format: a strptime pattern for dates that are text, such as "%d/%m/%Y".
            decimal: "." or ",", for numbers that are text. By default, the training file's.
            threshold: the probability from which the positive one of two classes is predicted. By
                default, the model's own.
            time_zone: where the times that state no zone are, such as "Europe/Oslo". It is needed
                if the table's times have a zone and training's had none, or the other way round.
            positive: the class that the threshold and explanations are about. By default, the
                model's own.
        """
        options = ScoringOptions(
            backend=backend,
            precision=precision,
            threads=threads,
            device_index=read_devices(device_index),
            on_bad_value=on_bad_value,
            threshold=threshold,
            positive=positive,
            reading=ReadOptions(date_format=date_format, decimal=decimal, time_zone=time_zone),
        )
        return cls(Bundle.read(model, backend, precision), options)

    @property
    def task(self) -> str:
        """One of "binary", "multiclass" and "regression"."""
        return self._schema.task.family

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a regression."""
        return list(self._schema.task.classes)

    @property
    def quantiles(self) -> list[float]:
        """The levels of `predict_quantiles`' columns, rising. Empty if there are none."""
        return list(self._schema.task.quantiles)

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        return list(self._schema.names)

    @property
    def backend(self) -> str:
        return str(self._setup["backend"])

    def predict(self, table: Any) -> NDArray[Any]:
        """The label or the value, for each row."""
        return self._schema.task.predictions(self._outputs(table))

    def predict_proba(self, table: Any) -> Floats:
        """Probabilities, [rows, classes]."""
        if not self.classes:
            raise InputError("This model is a regression, with no probabilities. Use predict.")
        return self._outputs(table)

    def predict_quantiles(self, table: Any) -> Doubles:
        """[rows, quantiles]. They never cross."""
        return self._schema.task.quantile_values(self._outputs(table))

    def predict_into(self, table: Any, out: Any) -> None:
        """From an array on a GPU into another there, float32 [rows, outputs], through DLPack.

        The outputs are the probabilities, the value, or the quantiles with the median among them.
        """
        run_on_device(self._runner, self._schema, table, out)

    def explain(self, table: Any, label: Any = None, effort: float = 1.0) -> pa.Table:
        """`base`, and each column's Shapley value. They add up to the log-odds, or the value.

        Nothing is counted in `report`. If the model has a column named base, ours is `base_`.

        Args:
            label: the class to explain. By default the positive one of two, else the predicted one.
            effort: a factor on the work of sampling. Four times as much halves the error.
        """
        asked, base = Explaining(explain=True, label=label, effort=effort), "base"
        scored = self._stream(split_table(self._read(table), self._source()), asked, counted=False)
        values = np.concatenate([piece.explanations for piece in scored])
        while base in self.columns:
            base += "_"
        with self._gate:
            return pa.table(asked.arrays(self._schema, values), [base, *self.columns])

    def score(self, table: Any, keep: Sequence[str] = (), **explaining: Any) -> pa.Table:
        """The kept columns, then `prediction`, then each `probability_` or `quantile_`.

        `explain=True` adds `base` and each `contribution_`, and `reasons=3` the three columns that
        raised the score most. Both take `label` and `effort`, as `explain` does.
        """
        return next(self.score_batches([table], keep, **explaining))

    def score_batches(
        self, batches: Any, keep: Sequence[str] = (), **explaining: Any
    ) -> Iterator[pa.Table]:
        """`score` for some tables, or an Arrow stream's batches, holding one at a time."""
        asked = Explaining(**explaining) if explaining else _NO_EXPLAINING
        keep = check_keep(keep, self._schema, asked)
        batches = pieces_of(batches, Request.keeping(self._schema.names, keep))

        def results() -> Iterator[pa.Table]:
            source, n_rows = self._source(), 0
            for data in batches:
                table = self._read(data, keep)
                scored = self._stream(split_table(table, source, n_rows), asked)
                parts = zip(*((piece.outputs, piece.explanations) for piece in scored), strict=True)
                outputs, explanations = map(np.concatenate, parts)
                yield self._results(table, keep, asked, outputs, explanations)
                n_rows += len(table)

        return results()

    def report(self) -> dict[str, Any]:
        """Counts and drift over all the rows that this object has scored, ready for JSON."""
        return copy.deepcopy(self._setup) | self._monitor.report()

    def reset_report(self) -> None:
        """Count from zero again."""
        self._monitor = Monitor(self._bundle.graph.card)

    def close(self) -> None:
        """Free the backend, once any calls in progress have finished."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Predictor of {self._schema.task.target!r}: {self.task}, {self.backend}>"

    def _source(self) -> Source:
        return self._options.reading.source(TABLE_NAME)

    def _read(self, data: Any, keep: Sequence[str] = ()) -> pa.Table:
        schema = self._schema
        layouts = (schema.names, schema.table_columns)
        with self._gate:
            return to_table(data, Request.keeping(schema.names, keep), layouts)

    def _outputs(self, table: Any) -> Floats:
        if is_on_gpu(table):
            return cast(Floats, run_on_device(self._runner, self._schema, table))
        scored = self._stream(split_table(self._read(table), self._source()))
        return np.concatenate([piece.outputs for piece in scored])

    def _results(
        self,
        table: pa.Table,
        keep: Sequence[str],
        asked: Explaining,
        outputs: Floats,
        explanations: Doubles,
        *,
        as_text: bool = False,
    ) -> pa.Table:
        """`as_text` is for a CSV, which should show labels and periods as they were written."""
        with self._gate:
            kept = spelled_out(table.select(keep)) if as_text else table
            scored = result_arrays(self._schema, asked, outputs, explanations, as_text=as_text)
            return pa.table({name: as_shown(kept[name]) for name in keep} | scored)

    def _explainer(self, asked: Explaining) -> Explainer:
        """The last is kept, since a program that explains single rows asks alike each time."""
        runner = self._runner
        if (last := self._last_explainer) is None or last.asked != asked:
            last = self._last_explainer = Explainer(
                self._bundle.graph,
                self._schema,
                asked,
                lambda rows: runner.checked(runner.run(rows)),
            )
        return last

    def _stream(
        self, batches: Iterable[Batch], asked: Explaining = _NO_EXPLAINING, *, counted: bool = True
    ) -> Generator[Scored, None, None]:
        """Each batch with its outputs, in order. Inference overlaps all that the caller does."""
        # A CPU backend spreads each batch over all the threads, so its two feeders take turns: one
        # counts and encodes while the other scores. A GPU needs several feeders at once.
        runner, encoder = self._runner, self._encoder
        is_cpu = runner.device == "cpu"
        n_feeders = 2 if is_cpu else max(self._threads, runner.concurrency)
        turn = threading.Lock() if is_cpu else nullcontext()

        def begin(batch: Batch) -> tuple[Batch, tuple[Encoded, Repairs] | None]:
            """A batch that may change how the next is read must be encoded in its turn."""
            with self._gate:
                return batch, encoder.encode(batch) if encoder.learns_from(batch) else None

        def finish(item: tuple[Batch, tuple[Encoded, Repairs] | None]) -> Scored:
            batch, encoded = item
            with self._gate:
                rows, repairs = encoded or encoder.encode(batch)
                with turn:
                    outputs = runner.checked(runner.run(rows))
                explanations = explainer(rows, outputs) if explainer else _NO_EXPLANATIONS
                if counted:
                    self._monitor.add(rows, repairs, outputs)
            return Scored(batch, rows, outputs, explanations)

        start, most_rows = time.perf_counter(), rows_per_batch(self._schema.task.width)
        if explainer := self._explainer(asked) if asked else None:
            most_rows = min(most_rows, max(_MOST_RUNS // explainer.runs_per_row, 1))
        begun = (begin(piece) for batch in batches for piece in batch.split(most_rows))
        with runner:
            if self._threads == 1:
                yield from map(finish, begun)
            else:
                yield from overlapped(finish, begun, n_feeders)
        if counted:
            self._monitor.add_time(time.perf_counter() - start)
