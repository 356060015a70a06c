"""`--max-features`: keeping the features that say most about the target."""

from dataclasses import replace

import numpy as np

from xf_runtime._arrays import Doubles
from xf_trainer._data.columns import Verdict
from xf_trainer._data.loading import Loaded


def keep_most_informative(
    loaded: Loaded, information: Doubles, most: int
) -> tuple[Loaded, Doubles]:
    """A date's part can be kept only with its instant, and so counts as two if it is the first."""
    schema = loaded.dataset.schema
    owners = [c for c in schema.numeric + schema.categorical for _ in c.features]
    firsts = np.flatnonzero(
        [name == c.features[0] for name, c in zip(schema.features, owners, strict=True)]
    )
    kept: set[int] = set()
    for i in np.argsort(-information, kind="stable").tolist():
        needed = {i, int(firsts[firsts <= i][-1])}
        if len(kept | needed) <= most:
            kept |= needed
    is_kept = np.isin(np.arange(len(information)), list(kept))
    dataset = loaded.dataset.with_features(is_kept)
    columns = {column.name: column for column in dataset.schema.columns}
    verdicts = [
        Verdict(v.name, None, "past --max-features")
        if v.column and v.name not in columns
        else replace(v, column=columns.get(v.name))
        for v in loaded.verdicts
    ]
    return Loaded(dataset, verdicts), information[is_kept]
