"""The runtime's public face."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._arrays import Floats
from xf_runtime._errors import InputError
from xf_runtime._scorer import Scorer, ScoringOptions
from xf_runtime._tables import memory
from xf_runtime._tables.batch import ReadOptions, Request, Source, split


class Predictor:
    """Scores raw rows with an exported model. Make one with `Predictor.load`.

    A table is a pandas or polars dataframe, an Arrow table or record batch, a dict of columns, or
    a 2-D array with the model's `columns` in order. Threads may share one predictor, and its
    pickle carries the model.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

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
        return cls(Scorer.load(Path(model), options))

    @property
    def task(self) -> str:
        """One of "binary", "multiclass" and "regression"."""
        return self._scorer.schema.target.task

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a regression."""
        return list(self._scorer.schema.target.classes)

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        return list(self._scorer.schema.names)

    @property
    def backend(self) -> str:
        return self._scorer.backend

    def predict(self, table: Any) -> NDArray[Any]:
        """The likeliest label, or the value, for each row."""
        return self._scorer.predictions(self._outputs(self._read(table), self._source()))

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
        keep = self._scorer.check_keep(keep)

        def results() -> Iterator[pa.Table]:
            source, n_rows = self._source(), 0
            for data in batches:
                table = self._read(data, keep)
                yield self._scorer.results(table, keep, self._outputs(table, source, n_rows))
                n_rows += len(table)

        return results()

    def report(self) -> dict[str, Any]:
        """Counts and drift over all the rows that this object has scored, ready for JSON."""
        return self._scorer.report()

    def close(self) -> None:
        """Free the backend, once any calls in progress have finished."""
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Predictor of {self._scorer.schema.target.name!r}: {self.task}, {self.backend}>"

    def _source(self) -> Source:
        return Source(memory.NAME, date_format=self._scorer.options.reading.date_format)

    def _read(self, data: Any, keep: Sequence[str] = ()) -> pa.Table:
        schema = self._scorer.schema
        layouts = (schema.names, schema.table_columns)
        return memory.to_table(data, Request.keeping(schema.names, keep), layouts)

    def _outputs(self, table: pa.Table, source: Source, first_row: int = 0) -> Floats:
        scored = self._scorer.stream(split(table, source, first_row))
        return np.concatenate([outputs for _, outputs in scored])
