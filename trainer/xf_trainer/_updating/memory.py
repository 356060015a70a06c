"""How much of its past an updated model keeps, and the means by which it does.

An update should end about where a fresh fit on the old and the new rows would. So the networks also
learn the earlier model's predictions for rows like the old ones, and every other fitted quantity is
pooled with its earlier value. Only if the new rows show that the target has changed do the old ones
count for less than their number.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xf_runtime._base import FIRST_LEVEL_CODE, Doubles, Encoded, Floats, Integers
from xf_runtime._features import count_numbers
from xf_runtime._format import Provenance, Reference
from xf_runtime._monitoring import count_predictions
from xf_runtime._tasks import direction_of
from xf_trainer._dataset import Dataset
from xf_trainer._settings import loss_of
from xf_trainer._updating.rehearsal import draw_old_rows
from xf_trainer._updating.warm_start import WarmStart

logger = logging.getLogger(__name__)

# Synthetic rows must be many: the networks would memorise a few, and forget what lies between them.
_REHEARSED_PER_OLD_ROW = 4
_MOST_PER_NEW_ROW = 30
_FEWEST_REHEARSED = 4_000
_MOST_CELLS = 10_000_000
_MOST_SCORED = 50_000
_STANDARD_ERRORS = 3
# Where the loss has doubled, the old rows are worth about this many new ones.
_ROWS_AFTER_A_CHANGE = 30
_MOVED = 0.25  # of the new rows, in any one feature
_SURELY_PRESENT = 5  # rows that a class is expected to have
_HELD_SHARE = 0.2
_FORGOTTEN = 0.9  # the new rows' share, past which the earlier histograms are dropped


@dataclass(frozen=True)
class Memory:
    warm_start: WarmStart
    n_old_rows: float
    """How many of the dataset's rows the old ones are worth."""
    rows: Encoded
    """Synthetic rows that resemble the earlier model's training rows."""
    outputs: Doubles
    """The earlier model's outputs for `rows`, from `Inheritance.earlier_rates`."""

    @classmethod
    def of(cls, warm_start: WarmStart, predict: Callable[[Encoded], Floats], seed: int) -> "Memory":
        """Weigh the old rows and draw synthetic ones, labelled by `predict`, the earlier model."""
        dataset, schema = warm_start.dataset, warm_start.dataset.schema
        rates = partial(warm_start.earlier_rates, predict)
        n_old_rows = float(warm_start.earlier.card.provenance.n_rows)
        if not _inputs_have_moved(warm_start) and (
            change := _loss_increase(warm_start, rates, seed)
        ):
            n_before = n_old_rows
            n_old_rows /= 1 + n_old_rows * change / _ROWS_AFTER_A_CHANGE
            logger.log(
                logging.WARNING if n_old_rows < n_before / 2 else logging.INFO,
                "The new rows are like the earlier ones, but their target has changed. So the %s "
                "earlier rows count as only %s.",
                f"{n_before:,.0f}",
                f"{n_old_rows:,.0f}",
            )
        n_old_rows /= dataset.represented
        n_new_rows = len(dataset.main_rows)
        most = max(_MOST_PER_NEW_ROW * n_new_rows, _FEWEST_REHEARSED)
        most = min(most, max(_MOST_CELLS // len(schema.features), n_new_rows))
        n_rows = np.clip(_REHEARSED_PER_OLD_ROW * n_old_rows, n_new_rows / 10 + 1, most)
        rows = draw_old_rows(warm_start, int(n_rows), seed)
        return cls(warm_start, n_old_rows, rows, rates(rows))

    @property
    def new_share(self) -> float:
        """The weight, from 0 to 1, of a quantity that was fitted to the new rows alone."""
        n_new_rows = len(self.warm_start.dataset.main_rows)
        return n_new_rows / (n_new_rows + self.n_old_rows)

    @property
    def n_repeats(self) -> int:
        """The number of times an epoch takes each new row, so that new rows are a third of it."""
        return max(round(len(self.rows) / 2 / len(self.warm_start.dataset.main_rows)), 1)

    def reference(self, fresh: Reference, learned: Encoded, outputs: Floats) -> Reference:
        """Return the histograms of the old and the new rows together.

        Args:
            fresh: the histograms of the new rows alone.
            learned: the new rows.
            outputs: the updated model's outputs for a sample of the new rows.
        """
        if self.new_share > _FORGOTTEN:
            return fresh
        card, places = self.warm_start.earlier.card, self.warm_start.feature_places
        old = card.reference
        odds = (1 - self.new_share) / self.new_share

        def pooled(before: list[int], after: np.ndarray) -> list[int]:
            scaled = np.multiply(before, odds * after.sum() / sum(before))
            return list(map(int, (after + scaled).round()))

        edges, counts = list(fresh.number_edges), list(fresh.number_counts)
        for i in np.flatnonzero(places[: len(edges)] >= 0).tolist():
            low, *inner, high = old.number_edges[places[i]]
            if counts[i][0] < sum(counts[i]):  # some new cells are filled, so they have a range
                low, high = min(low, edges[i][0]), max(high, edges[i][-1])
            edges[i] = [low, *inner, high]
            found = count_numbers(learned.numbers[:, [i]], np.array([edges[i]], np.float32))[0]
            counts[i] = pooled(old.number_counts[places[i]], found)
        # Crosses keep their fresh counts, because new keys have shifted their bins.
        codes = list(fresh.code_counts)
        for i in range(len(card.schema.categorical)):
            codes[i] = pooled(old.code_counts[i], np.array(codes[i]))
        predicted = count_predictions(outputs, np.array(old.prediction_edges, np.float32))
        prediction_counts = pooled(list(old.prediction_counts), predicted)
        return Reference(edges, counts, codes, old.prediction_edges, prediction_counts)

    def unseen_shares(self) -> Doubles:
        """Return each feature's usual share of unseen cells, over the old and the new rows."""
        dataset, places = self.warm_start.dataset, self.warm_start.feature_places
        shares = np.append(self.warm_start.earlier.card.reference.unseen_shares, 0)[places]
        found = (dataset.rows.codes == FIRST_LEVEL_CODE - 1).mean(axis=0)
        of_codes = shares[dataset.schema.n_numbers :]
        of_codes += self.new_share * (found - of_codes)
        return np.asarray(shares)

    def background(self, fresh: Encoded) -> Encoded:
        """Return a background that has old rows and new ones in their proportions."""
        tensors, schema = self.warm_start.earlier.tensors, self.warm_start.dataset.schema
        if "background.numbers" not in tensors:
            return fresh
        n_kept = min(round((1 - self.new_share) * len(fresh)), len(tensors["background.numbers"]))
        rows = replace(fresh, numbers=fresh.numbers.copy(), codes=fresh.codes.copy())
        places = self.warm_start.feature_places[: schema.n_numbers]
        rows.numbers[:n_kept] = tensors["background.numbers"][:n_kept, places]
        rows.codes[:n_kept] = tensors["background.codes"][:n_kept]
        for column in schema.numeric:
            span = schema.spans[column.name]
            if (places[span] < 0).any():  # the column has gained parts
                values = rows.numbers[:, span.start].astype(np.float64) + column.origin
                parts = np.stack(schema.column_encoders[column.name].features(values), axis=1)
                rows.numbers[:, span] = np.where(places[span] < 0, parts, rows.numbers[:, span])
        return schema.completed(rows)


def _inputs_have_moved(warm_start: WarmStart) -> bool:
    """Return whether the new rows are from other dates, segments or topics than the old ones.

    Their loss then says nothing of a change in the target, since such rows may always have been
    harder. The model can also learn them without forgetting the old.
    """
    dataset, n_categories = warm_start.dataset, len(warm_start.dataset.schema.categorical)
    is_known = warm_start.is_known_code[dataset.rows.codes + dataset.schema.code_starts]
    new_levels = 1 - is_known[:, :n_categories].mean(axis=0)
    return bool((np.append(warm_start.drifts, new_levels) > _MOVED).any())


def _loss_increase(warm_start: WarmStart, rates: Callable[[Encoded], Doubles], seed: int) -> float:
    """Return the share by which the earlier model's loss has risen, beyond what chance explains.

    Of several targets, the one whose loss has risen most counts.
    """
    dataset, provenance = warm_start.dataset, warm_start.earlier.card.provenance
    rows = np.random.default_rng(seed).permutation(dataset.main_rows)[:_MOST_SCORED]
    task, outputs = dataset.schema.task, rates(dataset.rows[rows])
    return max(
        _increase_in(
            dataset.of_target(i),
            rows[known.rows],
            known.outputs,
            replace(provenance, metrics=task.metrics_of(i, provenance.metrics)),
        )
        for i, known in enumerate(task.by_target(dataset.y[rows], outputs))
        if len(known.y_true)
    )


def _increase_in(
    dataset: Dataset, rows: Integers, outputs: Doubles, provenance: Provenance
) -> float:
    task = dataset.schema.task
    if dataset.n_classes:
        is_absent = np.bincount(dataset.strata(rows), minlength=dataset.n_classes) == 0
        if (outputs.sum(axis=0)[is_absent] > _SURELY_PRESENT).any():
            return 0.0  # the rows were picked by their labels, as confirmed cases are
    y_true, weights = dataset.observed(rows)
    metric = task.loss_metric if direction_of(task.loss_metric) < 0 else "rmse"
    losses = task.terms(y_true, dataset.totals(outputs, rows))[metric]
    before = provenance.metrics.get(metric) or np.inf
    if metric == "rmse":
        before **= 2
    mean, error = _mean_and_error(losses, weights, _HELD_SHARE * provenance.n_rows)
    rise = (mean - _STANDARD_ERRORS * error) / max(before, 1e-300) - 1
    return max(rise, _bias(dataset, rows, outputs, provenance.n_rows), 0.0)


def _bias(dataset: Dataset, rows: np.ndarray, outputs: Doubles, n_old_rows: int) -> float:
    """Return the share of the squared error that is a clear shift in the mean."""
    if loss_of(dataset.schema.task).is_robust:  # a robust loss does not predict the mean
        return 0.0
    y_true = dataset.y[rows, :1]
    residuals = outputs - (y_true == np.arange(dataset.n_classes) if dataset.n_classes else y_true)
    # An absent class has residuals with no spread, so the predicted variance sets a floor.
    floors = (outputs * (1 - outputs)).mean(axis=0) / len(rows) if dataset.n_classes else [0.0]
    shift = 0.0
    for column, floor in zip(residuals.T, floors, strict=True):
        mean, error = _mean_and_error(column, dataset.weights[rows], n_old_rows)
        shift += max(mean**2 - _STANDARD_ERRORS**2 * max(error**2, floor), 0)
    return shift / max(float(np.square(residuals).sum(axis=1).mean()), 1e-300)


def _mean_and_error(
    values: Doubles, weights: np.ndarray, n_other_rows: float
) -> tuple[float, float]:
    """Return the weighted mean, and the standard error of its difference from another sample's."""
    shares = weights / weights.sum(dtype=np.float64)
    mean = float(shares @ values)
    variance = float(shares @ np.square(values - mean))
    return mean, (variance * (float(shares @ shares) + 1 / max(n_other_rows, 1))) ** 0.5
