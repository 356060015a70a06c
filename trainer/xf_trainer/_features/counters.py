"""Running numbers with no id's name. One may be a row's number, or a measure such as a week's."""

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
    """Leaves out each that adds nothing to the other columns, and keeps or asks about the rest."""

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        dataset, schema, seed = table.dataset, table.dataset.schema, table.settings.seed
        places = {
            v.name: schema.spans[v.name].start for v in table.verdicts if v.is_counter and v.column
        }
        others = np.setdiff1d(np.arange(len(schema.features)), list(places.values()))
        if not places or not len(others):  # a count that is all there is to learn from is no id
            return None
        sample = Ranks.sample(dataset, dataset.main_rows, _MOST_CELLS, seed)

        def errors(*added: int) -> np.ndarray:
            features, folds = np.append(others, added).astype(np.int64), np.arange(len(sample.rows))
            return np.asarray(
                np.square(sample.residuals(features, folds, Effort(), seed)).sum(axis=0)
            )

        without, is_kept = errors(), np.ones(len(schema.features), np.bool_)
        for name, place in places.items():
            gains = without - errors(place)
            needed = _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5
            is_kept[place] = gains.mean() > max(_LEAST_GAIN * without.mean(), needed, 1e-3)
            if is_kept[place] and not table.keeps_counters:
                raise InputError(
                    f"Column {quoted(name)} is a running number, as an id is, but it clearly "
                    "helps to predict the target. If it measures something, such as time, name it "
                    f"with {opt.numeric}. If it only numbers the rows, which are then sorted, "
                    f"name it with {opt.drop}."
                )
        note = f"a running number that adds nothing; {opt.numeric} keeps it"
        return None if is_kept.all() else cls(is_kept, note)
