"""Fitting logs nothing by default, so a warning tells the user what became of the columns of X."""

import warnings
from collections import defaultdict

from xf_runtime._base import opt, quoted, worded
from xf_runtime._features import Verdict
from xf_trainer._settings import Settings

_KEPT_COUNTER = f"Kept, though a running number ({opt.drop} leaves it out)"


def warn_of_columns(verdicts: list[Verdict], settings: Settings) -> None:
    """List the columns that were left out unasked, and the counters that were not, by reason."""
    named, by_reason = {*settings.drop, settings.split_group}, defaultdict[str, list[str]](list)
    for verdict in (verdict for verdict in verdicts if verdict.name not in named):
        if verdict.column is None:
            by_reason[f"Left out ({verdict.note})"].append(quoted(verdict.name))
        elif verdict.is_counter:
            by_reason[_KEPT_COUNTER].append(quoted(verdict.name))
    if by_reason:
        notes = (f"{worded(reason)}: {', '.join(names)}." for reason, names in by_reason.items())
        warnings.warn(
            f"Some columns of X need a look. {' '.join(notes)}", UserWarning, stacklevel=3
        )
