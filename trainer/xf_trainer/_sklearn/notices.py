"""The warning that says what became of the columns of X, since fitting logs nothing by default."""

import warnings
from collections import defaultdict

from xf_runtime._base import listed, opt, worded
from xf_runtime._features import Verdict
from xf_trainer._settings import Settings

_MOST_NAMED = 20
_KEPT_COUNTER = f"Kept, though a running number ({opt.drop} leaves it out)"


def warn_of_columns(verdicts: list[Verdict], settings: Settings) -> None:
    """Warn of the columns that were left out unasked, and of counters that were kept, by reason."""
    named = {*settings.drop, settings.split_group}
    by_reason: dict[str, list[str]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.name in named:
            continue
        if verdict.column is None:
            by_reason[f"Left out ({verdict.note})"].append(verdict.name)
        elif verdict.is_counter:
            by_reason[_KEPT_COUNTER].append(verdict.name)
    if by_reason:
        notes = (
            f"{worded(reason)}: {listed(names, _MOST_NAMED)}."
            for reason, names in by_reason.items()
        )
        warnings.warn(
            f"Some columns of X need a look. {' '.join(notes)}", UserWarning, stacklevel=4
        )
