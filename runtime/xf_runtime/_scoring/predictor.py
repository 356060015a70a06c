"""`Predictor`: the one path from batches to outputs, for programs, `xf-score` and Spark."""

import copy
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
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
    fork_gate,
    overlapped,
    thread_count,
)
from xf_runtime._features import Repairs
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Monitor
from xf_runtime._schema import Encoder
from xf_runtime._scoring.explaining import Explainer, ExplainOptions
from xf_runtime._scoring.on_device import run_on_device
from xf_runtime._scoring.options import ScoringOptions, check_keep, result_arrays
from xf_runtime._tables import (
    TABLE_NAME,
    Batch,
    ReadOptions,
    Request,
    Source,
    as_shown,
    pandas_types_as_text,
    pieces_of,
    rows_per_batch,
    split_table,
    to_table,
)
from xf_runtime._tasks import Label

_MOST_RUNS = 2**19  # in the explanations of one batch
_NO_EXPLAINING = ExplainOptions()
_NO_EXPLANATIONS = np.zeros((0, 0))


class Scored(NamedTuple):
    batch: Batch
    rows: Encoded
    outputs: Floats
    explanations: Doubles


class Predictor:
    """An exported model that scores raw rows. Make one with `Predictor.load`.

    A table is a pandas or polars dataframe, an Arrow table or record batch, a dict of columns or
    of one row's values, a list of such rows, or a 2-D array with the model's `columns` in order.
    Threads may share one predictor, and its pickle carries the model.

    Args:
        bundle: the model's graph and engines, which `load` reads.
        options: how to score, which `load` builds from its arguments.

    Example:
        The examples of the methods use this `predictor` and this `table`.

        >>> import pyarrow.csv
        >>> from xf_runtime import Predictor
        >>> predictor = Predictor.load("model")
        >>> table = pyarrow.csv.read_csv("orders.csv")
        >>> predictor.score(table).column_names
        ['prediction', 'probability_no', 'probability_yes']
    """

    __module__ = "xf_runtime"  # the name that pickles store, which must outlive any move

    def __init__(self, bundle: Bundle, options: ScoringOptions) -> None:
        card = bundle.graph.card
        self._bundle = bundle
        self._options = options
        self._schema = options.applied_to(card.schema)
        self._encoder = Encoder(card.schema, options.on_bad_value)
        self._monitor = Monitor(card)
        self._last_explainer: Explainer | None = None
        self._threads = thread_count(options.threads)
        runner, passed_over = choose_runner(
            bundle, options.backend, self._threads, options.device_index, gpu=options.use_gpu
        )
        self._runner = runner
        self._gate = fork_gate()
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
        """Restore a pickle. The copy chooses its backend and threads anew, and counts from zero."""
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
        threshold: float | Mapping[str, float] | None = None,
        time_zone: str | None = None,
        positive: Label | Mapping[str, Label] | None = None,
    ) -> Self:
        """Load a model's folder or one `.onnx` file, here or in a store, and check its probes.

        Args:
            model: the path or URI of the folder or the file.
            backend: "auto" takes the fastest that passes the check. A named one runs or fails.
            precision: "fp32", "fp16", "int8", "bf16" or "int16". By default an engine's, or fp32.
            threads: by default, the cores that CPU affinity and the container's quota allow.
            device_index: which GPU to use; or several, or "all", to share out the rows.
            on_bad_value: "error", or "missing" to count an unreadable cell and go on.
            date_format: a strptime pattern for dates that are text, such as "%d/%m/%Y".
            decimal: "." or ",", for numbers that are text. By default, the training file's.
            threshold: the probability from which the positive one of two classes is predicted. By
                default, the model's own. Like `positive`, it may be a mapping from target to value.
            time_zone: where the times that state no zone are, such as "Europe/Oslo". It is needed
                if the table's times have a zone and training's had none, or the other way round.
            positive: the class that the threshold and explanations are about. By default, the
                model's own.

        Example:
            >>> predictor = Predictor.load("model", threads=1, on_bad_value="missing")
            >>> predictor.task, predictor.classes
            ('binary', ['no', 'yes'])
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
        """The kind of task: "binary", "multiclass", "regression" or "multioutput"."""
        return self._schema.task.family

    @property
    def targets(self) -> list[str]:
        """The names of the targets, in the order of `predict`'s columns."""
        return [part.target for part in self._schema.task.parts]

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns, of a lone target of classes."""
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
        """The name of the backend in use, such as "native" or "cuda"."""
        return str(self._setup["backend"])

    def predict(self, table: Any) -> NDArray[Any]:
        """Return each row's predicted label or value: [rows], or [rows, targets].

        Args:
            table: the rows, in any of the forms that `Predictor` lists.

        Example:
            >>> predictor.predict(table).shape
            (600,)
        """
        return self._schema.task.predictions(self._outputs(table))

    def predict_proba(self, table: Any) -> Floats:
        """Return the probabilities of the `classes`, [rows, classes].

        With several targets, there is a column for each yes/no one: that of its positive class.

        Args:
            table: the rows, in any of the forms that `Predictor` lists.

        Example:
            >>> predictor.predict_proba(table).shape
            (600, 2)
        """
        return self._schema.task.probabilities(self._outputs(table))

    def predict_quantiles(self, table: Any) -> Doubles:
        """Return the predicted `quantiles`, [rows, quantiles], which never cross.

        Args:
            table: the rows, in any of the forms that `Predictor` lists.

        Example:
            >>> intervals = Predictor.load("quantile-model")
            >>> intervals.quantiles
            [0.1, 0.25, 0.9]
            >>> intervals.predict_quantiles(table).shape
            (600, 3)
        """
        return self._schema.task.quantile_values(self._outputs(table))

    def predict_into(self, table: Any, out: Any) -> None:
        """Score an array that is on a GPU into another array there, through DLPack.

        The outputs are the probabilities, the value, or the quantiles with the median among them.

        Args:
            table: float32 [rows, columns], or a cuDF dataframe. The model must take only numbers.
            out: float32 [rows, outputs], on the same GPU.

        Example:
            >>> import torch  # doctest: +SKIP
            >>> on_gpu = Predictor.load("numeric-model", backend="cuda")  # doctest: +SKIP
            >>> rows = torch.rand(1000, len(on_gpu.columns), device="cuda")  # doctest: +SKIP
            >>> out = torch.empty(1000, len(on_gpu.classes), device="cuda")  # doctest: +SKIP
            >>> on_gpu.predict_into(rows, out)  # doctest: +SKIP
        """
        run_on_device(self._runner, self._schema, table, out)

    def explain(self, table: Any, label: Any = None, effort: float = 1.0) -> pa.Table:
        """Return `base` and each column's Shapley value, which sum to the log-odds or the value.

        Nothing is counted in `report`. If the model has a column named base, the base value is
        named `base_`.

        Args:
            table: the rows, in any of the forms that `Predictor` lists.
            label: the class to explain. By default the positive one of two, else the predicted one.
                With several targets, it is the name of the one to explain.
            effort: a factor on the work of sampling. Four times as much halves the error.

        Example:
            >>> contributions = predictor.explain(table[:2], label="yes")
            >>> contributions.column_names == ["base", *predictor.columns]
            True
        """
        asked = ExplainOptions(explain=True, label=label, effort=effort)
        scored = self._stream(split_table(self._read(table), self._source()), asked, counted=False)
        values = np.concatenate([piece.explanations for piece in scored])
        base = "base"
        while base in self.columns:
            base += "_"
        with self._gate:
            return pa.table(asked.arrays(self._schema, values), [base, *self.columns])

    def score(self, table: Any, keep: Sequence[str] = (), **explaining: Any) -> pa.Table:
        """Return the kept columns, then `prediction`, then each `probability_` or `quantile_`.

        Args:
            table: the rows, in any of the forms that `Predictor` lists.
            keep: the columns of `table` to copy to the result.
            explaining: `explain=True` adds `base` and each `contribution_`, and `reasons=3` the
                three columns that raised the score most. Both take `label` and `effort`, as
                `explain` does.

        Example:
            >>> predictor.score(table[:2], keep=["id"], reasons=1, label="yes").column_names
            ['id', 'prediction', 'probability_no', 'probability_yes', 'reason_1']
        """
        return next(self.score_batches([table], keep, **explaining))

    def score_batches(
        self, batches: Any, keep: Sequence[str] = (), **explaining: Any
    ) -> Iterator[pa.Table]:
        """Yield the result of `score` for each batch, holding one batch in memory at a time.

        Args:
            batches: an iterable of tables, or an Arrow stream.
            keep: the columns of each batch to copy to its result.
            explaining: `explain`, `reasons`, `label` and `effort`, as for `score`.

        Example:
            >>> [len(scores) for scores in predictor.score_batches([table[:400], table[400:]])]
            [400, 200]
        """
        asked = ExplainOptions(**explaining) if explaining else _NO_EXPLAINING
        keep = check_keep(keep, self._schema, asked)
        batches = pieces_of(batches, Request.keeping(self._schema.names, keep))

        def results() -> Iterator[pa.Table]:
            source = self._source()
            n_rows = 0
            for data in batches:
                table = self._read(data, keep)
                scored = self._stream(split_table(table, source, n_rows), asked)
                parts = zip(*((piece.outputs, piece.explanations) for piece in scored), strict=True)
                outputs, explanations = map(np.concatenate, parts)
                yield self._results(table, keep, asked, outputs, explanations)
                n_rows += len(table)

        return results()

    def report(self) -> dict[str, Any]:
        """Return counts and drift over all the rows that have been scored, ready for JSON.

        Example:
            >>> predictor = Predictor.load("model")
            >>> predictions = predictor.predict(table)
            >>> predictor.report()["rows"]
            600
        """
        return copy.deepcopy(self._setup) | self._monitor.report()

    def reset_report(self) -> None:
        """Forget the rows that have been scored, so that `report` counts from zero.

        Example:
            >>> predictor.reset_report()
            >>> predictor.report()["rows"]
            0
        """
        self._monitor = Monitor(self._bundle.graph.card)

    def close(self) -> None:
        """Free the backend, once any calls in progress have finished.

        A `with` block does this when it ends.

        Example:
            >>> predictor.close()
            >>> with Predictor.load("model") as predictor:
            ...     scores = predictor.score(table)
        """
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
        asked: ExplainOptions,
        outputs: Floats,
        explanations: Doubles,
        *,
        as_text: bool = False,
    ) -> pa.Table:
        """Return the kept columns of `table`, followed by the result columns.

        `as_text` is for a CSV, which should show labels and periods as they were written.
        """
        with self._gate:
            kept = pandas_types_as_text(table.select(keep)) if as_text else table
            scored = result_arrays(self._schema, asked, outputs, explanations, as_text=as_text)
            return pa.table({name: as_shown(kept[name]) for name in keep} | scored)

    def _explainer(self, asked: ExplainOptions) -> Explainer:
        """Return an explainer, reusing the last: callers often ask the same for row after row."""
        runner = self._runner
        last = self._last_explainer
        if last is None or last.asked != asked:
            last = self._last_explainer = Explainer(
                self._bundle.graph,
                self._schema,
                asked,
                lambda rows: runner.checked(runner.run(rows)),
                runner.kernel,
                self._threads,
            )
        return last

    def _stream(
        self,
        batches: Iterable[Batch],
        asked: ExplainOptions = _NO_EXPLAINING,
        *,
        counted: bool = True,
    ) -> Generator[Scored, None, None]:
        """Yield each batch with its outputs, in order. Inference overlaps the caller's work."""
        # A CPU backend spreads each batch over all the threads, so its two feeders take turns: one
        # counts and encodes while the other scores. A GPU needs several feeders at once.
        runner, encoder = self._runner, self._encoder
        is_cpu = runner.device == "cpu"
        n_feeders = 2 if is_cpu else max(self._threads, runner.concurrency)
        turn = threading.Lock() if is_cpu else nullcontext()

        def begin(batch: Batch) -> tuple[Batch, tuple[Encoded, Repairs] | None]:
            """Encode a batch now, in order, if it may change how the next one is read."""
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

        start = time.perf_counter()
        most_rows = rows_per_batch(self._schema.task.width)
        explainer = self._explainer(asked) if asked else None
        if explainer:
            most_rows = min(most_rows, max(_MOST_RUNS // explainer.runs_per_row, 1))
        begun = (begin(piece) for batch in batches for piece in batch.split(most_rows))
        with runner:
            if self._threads == 1:
                yield from map(finish, begun)
            else:
                yield from overlapped(finish, begun, n_feeders)
        if counted:
            self._monitor.add_time(time.perf_counter() - start)
