"""scikit-learn's X, whose columns may have names or only positions."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from sklearn.utils.validation import check_array

from xf_runtime._base import InputError
from xf_runtime._tables import Request, named_columns, tidy_name, to_column, to_table

_EVERY_COLUMN = Request([], with_others=True)


@dataclass(frozen=True)
class Frame:
    """The columns that an estimator was fitted on."""

    names: list[str]
    given_names: list[str] | None
    """As the user wrote them; None if X had none, and they are x0, x1 and so on."""

    @classmethod
    def of(cls, data: Any, fewest_rows: int) -> tuple["Frame", pa.Table]:
        given = _names(data)
        table = _by_position(data, fewest_rows) if given is None else to_table(data, _EVERY_COLUMN)
        return cls(table.column_names, given), table

    def match(self, data: Any, estimator: object) -> Any:
        """`data` with our names: found by name if both sides have them, and else by position."""
        if self.given_names is not None and _names(data) is not None:
            return data
        table = _by_position(data, fewest_rows=0)
        if table.num_columns != len(self.names):
            raise InputError(
                f"X has {table.num_columns} features, but {type(estimator).__name__} is expecting "
                f"{len(self.names)} features as input."
            )
        return table.rename_columns(self.names)

    def named(self, columns: Sequence[str | int] | str) -> list[str]:
        names = []
        for column in [columns] if isinstance(columns, str) else columns:
            if isinstance(column, numbers.Integral) and not 0 <= int(column) < len(self.names):
                raise InputError(f"There is no column {column}: X has {len(self.names)}.")
            names.append(str(column) if isinstance(column, str) else self.names[column])
        return names


def unused_name(wish: object, fallback: str, taken: Sequence[str]) -> str:
    name = tidy_name(wish) if isinstance(wish, str) and tidy_name(wish) else fallback
    while name in taken:
        name += "_"
    return name


def _is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def _names(data: Any) -> list[str] | None:
    if not _is_table(data) or hasattr(data, "nnz"):  # one kind of sparse matrix is a dict
        return None
    names = list(named_columns(data, ())[0])
    return names if any(isinstance(name, str) for name in names) else None


def _by_position(data: Any, fewest_rows: int) -> pa.Table:
    if _is_table(data) and not hasattr(data, "nnz"):
        header, column = named_columns(data, ())
        columns = list(map(column, range(len(header))))
    else:
        array = check_array(
            data, dtype=None, ensure_all_finite=False, ensure_min_samples=fewest_rows
        )
        columns = list(array.T)
    return pa.table({f"x{i}": to_column(values) for i, values in enumerate(columns)})
