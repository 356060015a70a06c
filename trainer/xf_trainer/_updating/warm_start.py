"""An earlier model's tensors, fitted to a schema that has new levels, ranges and parts of dates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import UNSEEN_CODE, Codes, Doubles, Encoded, Flags, Floats, Integers
from xf_runtime._features import count_codes, count_numbers
from xf_runtime._format import N_KNOTS
from xf_runtime._schema import Schema
from xf_trainer._dataset import Dataset, Scaling
from xf_trainer._reading import EarlierModel

_NEW_RAMP_SLOPE = 0.2  # times a ramp's mean step, because a step of zero could never grow


@dataclass(frozen=True)
class WarmStart:
    earlier: EarlierModel
    dataset: Dataset

    @property
    def _schemas(self) -> tuple[Schema, Schema]:
        return self.earlier.card.schema, self.dataset.schema

    @cached_property
    def feature_places(self) -> Integers:
        """Each feature's index among the earlier model's features, or -1 if it is new."""
        old, new = (
            [(f.encoder.kind, f.encoder.name, f.part) for f in s.features] for s in self._schemas
        )
        places = {key: i for i, key in enumerate(old)}
        return np.array([places.get(key, -1) for key in new])

    @cached_property
    def _code_places(self) -> tuple[Codes, Flags]:
        """Each code's index among the earlier model's codes, and whether that model knew it."""
        old, new = self._schemas
        codes: list[NDArray[Any]] = [np.arange(size) for size in new.code_counts]
        for i, size in enumerate(old.code_counts[: len(old.categorical)]):
            codes[i][size:] = UNSEEN_CODE
        pairs = ((a, b) for a, b in zip(old.generated, new.generated, strict=True) if b.n_codes)
        codes[len(old.categorical) :] = [after.earlier_codes(before) for before, after in pairs]
        every = np.concatenate([np.zeros(0, np.int64), *codes])
        is_known = every != UNSEEN_CODE
        is_known[new.code_starts + UNSEEN_CODE] = True
        return (every + np.repeat(old.code_starts, new.code_counts)).astype(np.int32), is_known

    @property
    def is_known_code(self) -> Flags:
        return self._code_places[1]

    @cached_property
    def drifts(self) -> Doubles:
        """For each feature of a column, the share of the new rows that lie unlike the old ones."""
        dataset, reference = self.dataset, self.earlier.card.reference
        schema, rows = dataset.schema, dataset.rows[: len(dataset.main_rows)]
        drifts = np.zeros(len(schema.features))
        for i, place in enumerate(self.feature_places[: schema.n_numbers]):
            if place >= 0:
                edges = np.array([reference.number_edges[place]], np.float32)
                found = count_numbers(rows.numbers[:, [i]], edges)[0]
                drifts[i] = _distance(np.array(reference.number_counts[place]), found)
        for i, found in enumerate(count_codes(rows.codes[:, : len(schema.categorical)])):
            drifts[schema.n_numbers + i] = _distance(np.array(reference.code_counts[i]), found)
        return drifts

    def as_before(self, rows: Encoded) -> Encoded:
        """Return rows as the earlier model would have encoded them."""
        old, new = self._schemas
        numbers = rows.numbers[:, self.feature_places[: new.n_numbers] >= 0]
        return Encoded(
            numbers, self._code_places[0][rows.codes + new.code_starts] - old.code_starts
        )

    def earlier_rates(self, predict: Callable[[Encoded], Floats], rows: Encoded) -> Doubles:
        """Return the outputs of `predict`, the earlier model, before `Schema.multipliers`."""
        multipliers = self.dataset.schema.multipliers(rows).astype(np.float64)
        return np.asarray(predict(self.as_before(rows)) / multipliers)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The earlier feature order, with new features last but for those that bypass layers."""
        kept = np.flatnonzero(self.feature_places >= 0)[list(self.earlier.card.order)].tolist()
        schema = self.dataset.schema
        n_ordinary = len(kept) - len(schema.bypassing)
        added = np.flatnonzero(self.feature_places < 0).tolist()
        return (*kept[:n_ordinary], *added, *kept[n_ordinary:])

    @property
    def information(self) -> Doubles:
        return np.append(self.earlier.card.mutual_information, 0)[self.feature_places]

    @cached_property
    def scaling(self) -> Scaling:
        """The earlier scaling, with added knots for new values beyond its range."""
        tensors, rows = self.earlier.tensors, self.dataset.main_rows
        fresh = Scaling.fit(self.dataset.rows.numbers, rows, "robust")
        n_rows = len(rows) + self.earlier.card.provenance.n_rows
        for i, place in enumerate(self.feature_places[: len(fresh.knots)]):
            if place >= 0:
                before = np.unique(tensors["number_knots"][place])
                knots = _extended_knots(before, self.dataset.rows.numbers[rows, i], n_rows)
                fresh.knots[i] = np.pad(knots, (0, N_KNOTS - len(knots)), "edge")
                values = _resampled(tensors["number_values"][place], before, fresh.knots[i])
                fresh.values[i] = values
                fresh.middles[i] = abs(values[:-1] - values[-1]).argmin()
        fresh.n_missing[:] = 0
        return fresh

    def member(self, index: int) -> dict[str, NDArray[Any]]:
        """Return a member's tensors for the new schema, with the temperature folded in.

        `embedding.is_new` is added, and marks the codes that the earlier model did not know.
        """
        prefix = f"members.{index}."
        places, is_known = self._code_places
        stored = self.earlier.tensors
        tensors = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
        values = tensors["embedding.category_values"]
        tensors["embedding.category_values"] = values[places] * is_known
        tensors["embedding.is_new"] = ~is_known
        if (rows := tensors.pop("embedding.category_rows", None)) is not None:
            offsets = tensors["embedding.category_offsets"]
            tensors["embedding.category_offsets"] = offsets[rows[places]]
            offsets = tensors["embedding.number_offsets"]
            tensors["embedding.number_offsets"] = self._on_new_knots(offsets)
        if "ramps.table" in tensors:
            tensors["ramps.table"] = self._ramps(tensors["ramps.table"])
        for name in tensors.keys() & {"head.output.weight", "head.output.bias", "ramps.weight"}:
            shape = (-1, 1) if name == "head.output.weight" else -1
            tensors[name] = (tensors[name] / stored["temperature"].reshape(shape)).astype(
                np.float32
            )
        return tensors | self._with_new_features(tensors, np.random.default_rng(index))

    def _knots(self, number: int) -> tuple[Floats, Floats]:
        """Return a number's earlier knots, and its new ones with their padding."""
        before = self.earlier.tensors["number_knots"][self.feature_places[number]]
        return np.unique(before), self.scaling.knots[number]

    def _on_new_knots(self, offsets: Floats) -> Floats:
        resampled = np.zeros((self.dataset.schema.n_numbers, *offsets.shape[1:]), np.float32)
        for i in np.flatnonzero(self.feature_places[: len(resampled)] >= 0).tolist():
            resampled[i] = _resampled(offsets[self.feature_places[i]], *self._knots(i))
        return resampled

    def _ramps(self, table: Floats) -> Floats:
        ramps = np.empty_like(table)
        for i, number in enumerate(self.dataset.schema.monotone):
            before, knots = self._knots(number)
            steps = np.append(0, np.diff(knots) > 0).cumsum()
            ends = np.searchsorted(knots, before[[0, -1]]).clip(0, N_KNOTS - 1)
            beyond = steps - steps[ends][:, None]
            slopes = _NEW_RAMP_SLOPE * (table[i, len(before) - 1] - table[i, 0]) / len(before)
            ramps[i] = _resampled(table[i], before, knots)
            ramps[i, :-1] += (beyond[0].clip(max=0) + beyond[1].clip(0))[:, None] * slopes
        return ramps

    def _with_new_features(
        self, tensors: dict[str, NDArray[Any]], random: np.random.Generator
    ) -> dict[str, NDArray[Any]]:
        """Return the tensors that gain entries for new features.

        A new feature's token starts as zero, so that it changes no prediction.
        """
        is_new = self.feature_places < 0
        gated = tensors["embedding.gated"][:, self.feature_places]
        gated[:2, is_new] = random.normal(0, 0.5, gated[:2, is_new].shape)
        gated[2:, is_new] = 0
        tokens = np.argsort(self.earlier.card.order)[self.feature_places[list(self.order)]]
        is_new = is_new[list(self.order)]
        if "head.pools" not in tensors:
            hidden = tensors["head.hidden.weight"][:, tokens]
            return {"embedding.gated": gated, "head.hidden.weight": hidden}
        pools = tensors["head.pools"][:, tokens] * np.float32(np.mean(~is_new) ** -0.5)
        pools[:, is_new] = random.normal(0, 2, pools[:, is_new].shape)
        return {"embedding.gated": gated, "head.pools": pools}


def _extended_knots(knots: Floats, values: Floats, n_rows: int) -> Floats:
    """Return knots that cover the new values too. Each new range gets its share of all the rows."""
    values = np.sort(values[abs(values) <= 1e30])
    union = np.union1d(knots, values)
    if len(union) <= N_KNOTS:
        return union
    n_spare = (N_KNOTS - len(knots)) // 2
    added = []
    for outside in (values[values < knots[0]][::-1], values[values > knots[-1]]):
        n_added = min(max(round(N_KNOTS * len(outside) / n_rows), n_spare, 1), N_KNOTS * 3 // 4)
        ends = np.arange(1, n_added + 1) * len(outside) // n_added - 1
        added.append(np.unique(outside[ends.clip(0)]) if len(outside) else outside)
    while (n_kept := N_KNOTS - sum(map(len, added))) < min(len(knots), N_KNOTS // 8):
        added = [added[0][::2], added[1][::-2][::-1]]
    kept = knots[np.linspace(0, len(knots) - 1, min(n_kept, len(knots))).round().astype(int)]
    return np.concatenate([added[0], kept, added[1]])


def _resampled(entries: NDArray[Any], before: Floats, knots: Floats) -> NDArray[Any]:
    """Interpolate `entries`, [N_KNOTS + 1, ...], from the knots `before` to `knots`.

    The last entry, which is for a missing value, is unchanged.
    """
    positions = np.interp(knots, before, np.arange(len(before)))
    below = positions.astype(int)
    fractions = (positions - below).reshape(-1, *[1] * (entries.ndim - 1))
    found = entries[below] + fractions * (entries[below + 1] - entries[below])
    return np.concatenate([found, entries[-1:]])


def _distance(first: Integers, second: Integers) -> float:
    """Return the share of one histogram that would have to move to give the other, less chance."""
    shares = first / first.sum()
    errors = np.sqrt(shares * (1 - shares) * (1 / first.sum() + 1 / second.sum()))
    return float((abs(shares - second / second.sum()) - 2 * errors).clip(0).sum() / 2)
