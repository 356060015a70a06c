"""Noticing a table whose rows were copied: a file that was appended twice, or an oversampled class.

A row that is validated beside its copy makes memorising look right, so such a table's copies are
kept on one side of every split. Rows that repeat by nature will repeat in scoring too, and are left
alone.
"""

import logging
from dataclasses import replace

import numpy as np

from xf_runtime._base import Encoded
from xf_runtime._format import Hashes, hash_rows
from xf_runtime._schema import Schema
from xf_trainer._dataset import Dataset

logger = logging.getLogger(__name__)

_LEAST_COPIED = 0.6  # the share of a class's rows, or of all, that must have a copy
_FEWEST_ORIGINALS = 20
_MOST_DISAGREEING = 0.02  # the share of repeated features that come with several targets
_MOST_BY_CHANCE = 0.01  # pairs of equal rows that independent columns would give


def copy_keys(schema: Schema, rows: Encoded) -> Hashes:
    """Return a key for each row, which its copies share."""
    return hash_rows(schema, rows, np.zeros((len(rows), 0)))


def with_copies_grouped(dataset: Dataset) -> Dataset:
    """Return the dataset with a group for each row and its copies, if its rows were copied."""
    if dataset.groups is not None or dataset.times is not None:
        return dataset
    n_rows, schema = len(dataset.main_rows), dataset.schema
    rows, y = dataset.rows[:n_rows], dataset.y[:n_rows]
    _, originals, groups, sizes = np.unique(
        copy_keys(schema, rows),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    strata = dataset.strata(dataset.main_rows)
    shares = np.bincount(strata, sizes[groups] > 1) / np.bincount(strata).clip(1)
    n_repeated = int((sizes > 1).sum())
    # A sample of one row in n has the copies of only about one in n of its rows.
    if shares.max() < _LEAST_COPIED / dataset.represented or n_repeated < _FEWEST_ORIGINALS:
        return dataset
    n_disagreeing = len(np.unique(hash_rows(schema, rows, y))) - len(sizes)
    n_by_chance = n_pairs = len(sizes) * (len(sizes) - 1) / 2
    for column in schema.inputs_of(schema.names, rows):
        counts = np.unique(column[originals], return_counts=True)[1]
        n_by_chance *= (counts * (counts - 1) / 2).sum() / n_pairs
    if n_disagreeing > _MOST_DISAGREEING * n_repeated or n_by_chance > _MOST_BY_CHANCE:
        return dataset
    logger.warning(
        "%s rows%s are exact copies of others. Each is kept with its original in every split, so "
        "that the metrics are those of new rows.",
        f"{n_rows - len(sizes):,}",
        f" in a sample of {n_rows:,}" if dataset.represented > 1 else "",
    )
    return replace(dataset, groups=groups)
