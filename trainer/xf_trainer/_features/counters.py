"""Running numbers that are not named like ids. One may number the rows, or measure, say, weeks."""

from typing import Self

import numpy as np

from xf_runtime._base import InputError, opt, quoted
from xf_trainer._features.step import Context, Selection
from xf_trainer._features.trees import Effort, Ranks
from xf_trainer._reading import Table

_MOST_CELLS = 8_000
_LEAST_GAIN = 0.03  # of the squared error that the other columns leave
_STANDARD_ERRORS = 3


class DropCounters(Selection):
    """A step that drops running numbers that add nothing, and keeps or asks about the rest."""

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        dataset, schema = table.dataset, table.dataset.schema
        seed = table.settings.seed
        places = {
            v.name: schema.spans[v.name].start for v in table.verdicts if v.is_counter and v.column
        }
        others = np.setdiff1d(np.arange(len(schema.features)), list(places.values()))
        if not places or not len(others):  # counters stay if there is nothing else to learn from
            return None
        sample = Ranks.sample(dataset, dataset.main_rows, _MOST_CELLS, seed)

        def squared_errors(*added: int) -> np.ndarray:
            features = np.append(others, added).astype(np.int64)
            residuals = sample.residuals(features, np.arange(len(sample.rows)), Effort(), seed)
            return np.asarray(np.square(residuals).sum(axis=0))

        base_errors = squared_errors()
        is_kept = np.ones(len(schema.features), np.bool_)
        for name, place in places.items():
            gains = base_errors - squared_errors(place)
            noise = _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5
            is_kept[place] = gains.mean() > max(_LEAST_GAIN * base_errors.mean(), noise, 1e-3)
            if is_kept[place] and not table.keeps_counters:
                raise InputError(
                    f"Column {quoted(name)} is a running number, as an id is, but it clearly "
                    "helps to predict the target. If it measures something, such as time, name it "
                    f"with {opt.numeric}. If it only numbers the rows, which are then sorted, "
                    f"name it with {opt.drop}."
                )
        note = f"a running number that adds nothing; {opt.numeric} keeps it"
        return None if is_kept.all() else cls(is_kept, note)
