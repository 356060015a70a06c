"""The second pass over a large table, which encodes every row and deals it to a block on disk."""

import logging
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from xf_runtime._base import Doubles, Flags, Floats, InputError, Integers, progress_bar
from xf_runtime._cells import Column, refuse_first
from xf_runtime._format import Hashes
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import Batch, Request
from xf_trainer._dataset import N_SPILL_FOLDS, Dataset, Spill, SpillWriter, fold_sources
from xf_trainer._reading.copies import copy_keys
from xf_trainer._reading.gathering import Part, encode_usable, in_long_batches, log_notes
from xf_trainer._reading.roles import NO_FEATURES, Role, Roles
from xf_trainer._reading.split_columns import keys_of, scrambled, times_of
from xf_trainer._reading.survey import Reader

logger = logging.getLogger(__name__)

_FARTHEST = 100  # times the sample's range
_STYLE = "Encoding {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"


@dataclass(frozen=True)
class Remainder:
    """What it takes to read all of a table whose dataset is a sample."""

    name: str
    n_rows: int
    roles: Roles
    on_bad_value: str
    clock: Column | None
    """The format of the column of `split_time`."""
    class_factors: Doubles
    """The factor on each class's weight, or one 1 if there are no classes."""
    sampled: Integers
    """The index in the table of each of the dataset's main rows, in ascending order."""
    keys: Hashes
    """For each of the dataset's main rows, the key of its group or query, or else its own."""
    copies_by: Schema | None = None
    """If rows were copied, the schema whose encoding gives a row and its copies one key."""

    def keys_of(self, batch: Batch, numbers: Integers) -> Hashes:
        """Return the keys of a batch's rows, given their indices in the table."""
        if schema := self.copies_by:
            return copy_keys(schema, Encoder(schema, self.on_bad_value).encode(batch)[0])
        return _split_keys(self.roles, batch, numbers)

    @property
    def group(self) -> str | None:
        return self.roles.one(Role.SPLIT_GROUP) or self.roles.one(Role.QUERY)


def _split_keys(roles: Roles, batch: Batch, numbers: Integers) -> Hashes:
    """Return the key of each row's group or, where it has none, of its query or of itself."""
    group, query = roles.one(Role.SPLIT_GROUP), roles.one(Role.QUERY)
    if group and query:
        numbers = keys_of(query, batch, numbers).view(np.int64)
    return keys_of(group or query, batch, numbers)


def sample_keys(roles: Roles, batches: Sequence[Batch], numbers: Integers) -> Hashes:
    """Return the keys of a sample's rows, given their indices in the table."""
    parts = np.split(numbers, np.cumsum([len(batch.table) for batch in batches])[:-1])
    return np.concatenate(list(map(partial(_split_keys, roles), batches, parts)))


@dataclass(frozen=True)
class SpillPlan:
    """How to encode a table's rows, and which of them to hold out with the sample's."""

    remainder: Remainder
    schema: Schema
    reaches: Doubles
    """How far from its middle each offset or trend may lie."""
    held_keys: Hashes
    """The sorted keys of the rows, groups or queries that are held out."""
    first_held_time: float
    period_starts: Doubles
    """The times at which each fold but the first begins."""
    out_of_fold: Floats
    """The sample's `Schema.projected` features. Encoding them again would give away labels."""
    share: float = 1.0
    """The share of the rows to keep, at random, where there is no time to train on more."""

    @classmethod
    def of(cls, remainder: Remainder, sample: Dataset, held: Integers) -> "SpillPlan":
        """Plan around the sample's `held` rows."""
        schema, times = sample.schema, sample.times
        linear = np.nan_to_num(sample.rows.numbers[:, list(schema.linear)])
        reaches = _FARTHEST * np.ptp(linear, axis=0).astype(np.float64)
        held = held[held < len(remainder.keys)]  # the others are the user's validation rows
        keys = np.unique(remainder.keys[held])
        out_of_fold = sample.rows.numbers[:, schema.projected]
        if times is None:
            return cls(remainder, schema, reaches, keys, np.inf, np.zeros(0), out_of_fold)
        n_periods = N_SPILL_FOLDS // (2 if remainder.group else 1)
        starts = np.quantile(times, np.arange(1, n_periods) / n_periods, method="lower")
        first_held_time = times[held].min(initial=np.inf)
        return cls(remainder, schema, reaches, keys, first_held_time, starts, out_of_fold)

    def write(self, read: Reader, folder: Path | None, blocks: slice = slice(None)) -> Spill:
        """Read the table, and keep the rows of these blocks in an unnamed file under `folder`."""
        remainder, roles = self.remainder, self.remainder.roles
        n_rows = math.ceil(self.share * remainder.n_rows)
        writer = SpillWriter(self.schema, n_rows, roles.has_soft_targets, folder, blocks)
        splits = roles.named(*NO_FEATURES, Role.SPLIT_TIME, Role.SPLIT_GROUP)
        names = (remainder.copies_by or self.schema).names  # the former has the dropped columns too
        request = Request(list(dict.fromkeys([*names, *splits])))
        checksum = self._deal(in_long_batches(read(request)), writer)
        return writer.finish(self._sources(), checksum)

    def _deal(self, batches: Iterable[Batch], writer: SpillWriter) -> int:
        """Give every usable row to the writer, and return a checksum of the targets' order."""
        remainder, schema, roles = self.remainder, self.schema, self.remainder.roles
        encoder, notes = Encoder(schema, remainder.on_bad_value), Counter[str]()
        n_read = checksum = 0
        with progress_bar(logger, total=remainder.n_rows, bar_format=_STYLE) as bar:
            for whole in batches:
                if bar is not None:
                    bar.update(len(whole.table))
                batch, numbers = self._thinned(whole, n_read + np.arange(len(whole.table)))
                n_read += len(whole.table)
                prepared = encoder.prepared(batch)
                part = encode_usable(batch, encoder, schema, roles, with_raw_cells=False)
                self._refuse_far_terms(batch, part)
                self._restore_out_of_fold(part.rows.numbers, numbers[part.is_used])
                notes += part.notes
                checksum = zlib.crc32(part.y.tobytes(), checksum)
                blocks, folds, is_held = self._places(prepared, numbers, writer.n_blocks)
                multipliers = schema.multipliers(part.rows).astype(np.float64)
                classes = part.y[:, 0].astype(np.int64) if schema.task.classes else 0
                weights = part.weights * multipliers[:, 0] * remainder.class_factors[classes]
                soft = None if part.soft_targets is None else part.soft_targets / multipliers
                placed = folds[part.is_used], blocks[part.is_used], is_held[part.is_used]
                writer.add(part.rows, part.y / multipliers, weights, soft, *placed)
        if n_read != remainder.n_rows:
            raise InputError(
                f"{remainder.name} had {remainder.n_rows:,} rows, and on another reading has "
                f"{n_read:,}. It must not change during training, or differ between machines."
            )
        log_notes(remainder.name, notes)
        return checksum

    def _restore_out_of_fold(self, features: Floats, numbers: Integers) -> None:
        if columns := self.schema.projected:
            places = self.remainder.sampled.searchsorted(numbers)
            rows = np.flatnonzero(self.remainder.sampled.take(places, mode="clip") == numbers)
            features[rows[:, None], columns] = self.out_of_fold[places[rows]]

    def _refuse_far_terms(self, batch: Batch, part: Part) -> None:
        complaint = (
            "is far from the other values, and would be carried into the prediction. Fix it."
        )
        for index, reach in zip(self.schema.linear, self.reaches, strict=True):
            is_far = part.is_used.copy()
            is_far[part.is_used] = abs(part.rows.numbers[:, index]) > reach
            refuse_first(batch, self.schema.features[index].encoder.name, is_far, complaint)

    def _thinned(self, batch: Batch, numbers: Integers) -> tuple[Batch, Integers]:
        if self.share == 1:
            return batch, numbers
        keys = keys_of(self.remainder.roles.one(Role.QUERY), batch, numbers)
        is_kept = keys < self.share * 2.0**64  # as the sample was chosen, which so stays in
        return batch.filtered(is_kept), numbers[is_kept]

    def _places(
        self, batch: Batch, numbers: Integers, n_blocks: int
    ) -> tuple[Integers, Integers, Flags]:
        """Return each row's block and fold, and whether it is held out."""
        remainder, query = self.remainder, self.remainder.roles.one(Role.QUERY)
        keys = remainder.keys_of(batch, numbers)
        # The sample's rows have the lowest keys, so blocks and folds go by other bits.
        blocks = scrambled(keys_of(query, batch, numbers)) % np.uint64(n_blocks)
        folds = (scrambled(~keys) % np.uint64(N_SPILL_FOLDS)).astype(np.int64)
        is_held = np.zeros(len(keys), np.bool_)
        if len(self.held_keys):
            is_held = self.held_keys.take(self.held_keys.searchsorted(keys), mode="clip") == keys
        if remainder.clock:
            times = times_of(remainder.clock, [batch])
            periods = self.period_starts.searchsorted(times)
            folds = 2 * periods + folds % 2 if remainder.group else periods
            is_held |= times >= self.first_held_time
        return blocks.astype(np.int64), folds, is_held

    def _sources(self) -> Doubles:
        return fold_sources(N_SPILL_FOLDS, bool(self.remainder.clock), bool(self.remainder.group))
