"""Synthetic rows with their expected outputs, replayed at export and at every load."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xf_runtime._base import Encoded, Floats, ModelError
from xf_runtime._tasks import Task

# In probability, or in standard deviations of the target. An int8 graph stores its own outputs,
# which differ between processors wherever an activation rounds to the other side of a step.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "int8": 2e-2, "bf16": 2e-2, "int16": 2e-3}


@dataclass(frozen=True)
class Probes:
    rows: Encoded
    outputs: Floats  # [rows, n_outputs]

    def replay(
        self,
        run: Callable[[Encoded], Floats],
        *,
        precision: str,
        task: Task,
        subject: str,
        batch_sizes: Iterable[int] = (),
    ) -> float:
        """Return the largest error of `run`, or refuse if it is past the tolerance."""
        worst = 0.0
        for n_rows in (len(self.rows), *batch_sizes):
            picked = np.arange(n_rows) % len(self.rows)
            outputs, expected = run(self.rows[picked]), self.outputs[picked]
            error = np.inf
            if outputs.shape == expected.shape:
                error = task.error(outputs, expected)
            if not error <= TOLERANCES[precision]:
                raise ModelError(
                    f"{subject} does not give the model's stored predictions: the error is "
                    f"{error:.2g} on {n_rows} probe rows, and {precision} allows "
                    f"{TOLERANCES[precision]:g}."
                )
            worst = max(worst, error)
        return worst

    def to_json(self) -> dict[str, Any]:
        return self.rows.to_json() | {"outputs": self.outputs.tolist()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Probes":
        return cls(Encoded.from_json(data), np.array(data["outputs"], np.float32))
