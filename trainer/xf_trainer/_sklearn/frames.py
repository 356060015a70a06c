"""scikit-learn's X, whose columns may have names or only positions."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import check_array

from xf_runtime._base import InputError
from xf_runtime._tables import (
    Request,
    find_column,
    is_records,
    named_columns,
    tidy_name,
    to_column,
    to_table,
)

_EVERY_COLUMN = Request([], with_others=True)


@dataclass(frozen=True)
class Frame:
    """The columns that an estimator was fitted on."""

    names: list[str]
    given_names: list[str] | None
    """The names as the user wrote them, or None if X had none and `names` are x0, x1 and so on."""
    is_labelled: bool = False
    """Whether X had integers for column labels, from which `names` were made."""

    @classmethod
    def of(cls, data: Any, min_rows: int) -> tuple["Frame", pa.Table]:
        if (given := _names(data)) is not None:
            table = to_table(data, _EVERY_COLUMN)
            return cls(table.column_names, given), table
        table = _by_position(data, min_rows)
        labels = _labels(data)
        is_labelled = len(set(labels)) == table.num_columns and all(
            isinstance(label, numbers.Integral) for label in labels
        )
        names = [f"x{label}" for label in labels] if is_labelled else table.column_names
        return cls(names, None, is_labelled), table.rename_columns(names)

    def match(self, data: Any, estimator: object) -> Any:
        """Return `data` with the fitted names: by label if both sides have them, else in order."""
        given = _names(data)
        if given is not None and (self.given_names is not None or set(given) >= set(self.names)):
            return data
        table = _by_position(data, min_rows=0)
        labels = _labels(data)
        numbered = [f"x{label}" for label in labels]  # the same for the label 3 and for "3"
        if self.is_labelled and set(numbered) >= set(self.names):
            return table.rename_columns(numbered)
        if table.num_columns != len(self.names):
            raise InputError(
                f"X has {table.num_columns} features, but {type(estimator).__name__} is expecting "
                f"{len(self.names)} features as input."
            )
        if labels and self.names not in (labels, numbered):
            warnings.warn(
                "X's column labels are not those seen in fit, so its columns were taken in order.",
                stacklevel=4,
            )
        return table.rename_columns(self.names)

    def named(self, columns: Any, data: Any) -> list[str]:
        """Return the names of a choice of `data`'s columns, as ColumnTransformer understands it."""
        columns = columns(data) if callable(columns) else columns
        if isinstance(columns, slice):
            return self._sliced(columns)
        items = (
            list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
        )
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != len(self.names):
                raise InputError(
                    f"A mask of {len(items)} columns does not fit X, which has {len(self.names)}."
                )
            return list(compress(self.names, items))
        return [self._name(item) for item in items]

    def _name(self, column: Any) -> str:
        if isinstance(column, str):
            return str(column)
        if isinstance(column, bool | np.bool_) or not isinstance(column, numbers.Integral):
            raise InputError(f"A column is chosen by its name or its position; got {column!r}.")
        if not -len(self.names) <= int(column) < len(self.names):
            raise InputError(f"There is no column {column}: X has {len(self.names)}.")
        return self.names[column]

    def _sliced(self, columns: slice) -> list[str]:
        """Return the names in a slice. A slice of names includes its end, as it does in pandas."""
        start, stop = (
            find_column(end, self.names, "X") + past if isinstance(end, str) else end
            for end, past in ((columns.start, 0), (columns.stop, 1))
        )
        return self.names[start : stop : columns.step]


def several_targets(y: Any) -> pa.Table | None:
    """Return y as a table if it has several columns. Those with no names are y0, y1 and so on."""
    if not _is_table(y):
        y = y.toarray() if hasattr(y, "nnz") else y if np.ma.is_masked(y) else np.asarray(y)
    if (len(_labels(y)) if _is_table(y) else y.shape[1] if y.ndim == 2 else 1) < 2:
        return None
    if _names(y) is not None:
        return to_table(y, _EVERY_COLUMN)
    table = _by_position(y, min_rows=1)
    return table.rename_columns([f"y{label}" for label in _labels(y) or range(table.num_columns)])


def unused_name(preferred: object, fallback: str, taken: Sequence[str]) -> str:
    name = tidy_name(preferred) if isinstance(preferred, str) and tidy_name(preferred) else fallback
    while name in taken:
        name += "_"
    return name


def _is_table(data: Any) -> bool:
    if hasattr(data, "nnz"):  # one kind of sparse matrix is a dict
        return False
    return (
        isinstance(data, Mapping) or hasattr(data, "columns") or (is_records(data) and bool(data))
    )


def _labels(data: Any) -> list[Any]:
    return list(named_columns(data, ())[0]) if _is_table(data) else []


def _names(data: Any) -> list[str] | None:
    labels = _labels(data)
    return labels if any(isinstance(label, str) for label in labels) else None


def _by_position(data: Any, min_rows: int) -> pa.Table:
    if _is_table(data):
        header, column = named_columns(data, ())
        columns = list(map(column, range(len(header))))
    else:
        array = check_array(data, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows)
        columns = list((data if np.ma.is_masked(data) else array).T)  # checking drops a mask
    return pa.table({f"x{i}": to_column(values) for i, values in enumerate(columns)})
