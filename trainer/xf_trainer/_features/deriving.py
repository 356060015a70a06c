"""Finding the numbers, made of two or three columns, that say something new.

Where two columns nearly agree, what matters may be by how little they differ. That is a narrow
diagonal ridge, which neither trees nor a network's tokens can trace, but which is plain in a column
of its own. Small boosted trees are fitted first, and candidates are scored on their residuals.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from xf_runtime._base import Doubles, Encoded, Integers
from xf_runtime._features import Derived, Generated
from xf_trainer._dataset import Folds, Splitter, binned, quantile_cuts
from xf_trainer._features.confirming import confirmed, confirming_rows
from xf_trainer._features.number_candidates import NumberCandidates
from xf_trainer._features.step import Generation
from xf_trainer._features.trees import Effort, Ranks, standardised
from xf_trainer._reading import Table
from xf_trainer._settings import room_for_generated

_FEWEST_ROWS = 200
_N_EXTENDED = 12  # of the best pairs, which are tried with a third column
_OVER_ITS_PAIR = 2  # the factor by which a third column must raise the gain: luck gives a little
_N_FINALISTS = 300
_N_BINS = 16
_ROWS_FOR_CUTS = 1_024
_N_FOLDS = 9
_PRIOR_ROWS = 10
_LEAST_GAIN = 3  # in rows' variances. Below it a candidate is not worth confirming.
_SHRINKAGE = 0.5  # of the bins' means, which the choice of the best candidate inflates


class Derive(Generation):
    @staticmethod
    def propose(table: Table, rows: Integers) -> Iterator[Generated]:
        dataset, settings = table.dataset, table.settings
        if len(rows) < _FEWEST_ROWS:
            return
        effort = Effort.of(settings)
        ranks = Ranks.sample(dataset, rows, effort.n_cells, settings.seed)
        folds = Splitter(dataset, settings.seed).inner_folds(ranks.rows, _N_FOLDS)
        is_held = confirming_rows(folds)
        order = np.argsort(is_held, kind="stable")
        sample = dataset.rows[ranks.rows[order]]
        sample = Encoded(np.asfortranarray(sample.numbers), sample.codes)
        candidates = NumberCandidates(dataset, sample, table.information)
        if not (is_held.any() and (pairs := candidates.pairs())):
            return

        def bins_of(number: Generated, n_rows: int | None = None) -> Integers:
            inputs = dataset.schema.inputs_of(number.columns, sample)
            values = number.values([column[:n_rows] for column in inputs])
            return binned(values, quantile_cuts(values[:_ROWS_FOR_CUTS], _N_BINS, min_repeats=1))

        errors = ranks.residuals(table.most_informative(), folds.numbers, effort, settings.seed)
        choosing = replace(folds, numbers=folds.numbers[~is_held])
        residuals = _Residuals(standardised(errors)[:, order], choosing)
        gains = {number: residuals.gain(bins_of(number, residuals.n_choosing)) for number in pairs}
        best_pairs = [n for n in sorted(gains, key=lambda n: -gains[n]) if isinstance(n, Derived)]
        for number in candidates.triples(best_pairs[:_N_EXTENDED]):
            gain = residuals.gain(bins_of(number, residuals.n_choosing))
            if gain > _OVER_ITS_PAIR * gains[Derived(number.columns[:2], number.operation[0])]:
                gains[number] = gain
        shortlist = sorted((n for n in gains if gains[n] > _LEAST_GAIN), key=lambda n: -gains[n])
        finalists = {number: bins_of(number) for number in shortlist[:_N_FINALISTS]}
        room = room_for_generated(settings, len(table.information))
        yield from confirmed(residuals.held_out, islice(_forward(residuals, finalists), room))


@dataclass(frozen=True)
class _Residuals:
    values: Doubles
    """[outputs, rows]: first the rows that choose the features, and then those held out."""
    folds: Folds
    """The folds of the rows that choose."""

    @property
    def n_choosing(self) -> int:
        return len(self.folds.numbers)

    @property
    def held_out(self) -> Doubles:
        return self.values[:, self.n_choosing :]

    def gain(self, bins: Integers) -> float:
        """Return what each bin's mean over the other folds explains, in rows' variances."""
        n = self.n_choosing
        sums = self.folds.sums(bins[:n], 2 * _N_BINS, None, *self.values[:, :n])
        others = self.folds.out_of_fold(sums)
        return float((sums[1:] * others[1:] / (others[0] + _PRIOR_ROWS)).sum())

    def without(self, bins: Integers) -> "_Residuals":
        """Return the residuals less the bins' means, which the held-out rows have no part in."""
        n = self.n_choosing
        counts = np.bincount(bins[:n], minlength=2 * _N_BINS) + _PRIOR_ROWS
        means = np.stack([np.bincount(bins[:n], y[:n], len(counts)) for y in self.values]) / counts
        steps = means[:, bins]
        steps[:, n:] *= _SHRINKAGE
        return replace(self, values=self.values - steps)


def _forward(
    residuals: _Residuals, finalists: dict[Generated, Integers]
) -> Iterator[tuple[Generated, Doubles]]:
    """Yield the best candidate in turn, with the held-out residuals after it."""
    gains = dict.fromkeys(finalists, np.inf)
    while gains:
        # Gains mostly fall, so a candidate is measured again only while its last gain could win.
        best, best_gain = None, float(_LEAST_GAIN)
        for number in sorted(gains, key=lambda n: -gains[n]):
            if gains[number] <= best_gain:
                break
            gains[number] = residuals.gain(finalists[number])
            if gains[number] > best_gain:
                best, best_gain = number, gains[number]
        if best is None:
            return
        del gains[best]
        residuals = residuals.without(finalists[best])
        yield best, residuals.held_out
