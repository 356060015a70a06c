"""`--time-limit`, shared out between the stages of a run."""

import math
import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Deadline:
    end: float = math.inf
    started: float = field(default_factory=time.monotonic, compare=False)

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    @property
    def seconds_left(self) -> float:
        return max(self.end - time.monotonic(), 0.0)

    def share(self, fraction: float) -> "Deadline":
        """Return the deadline of a stage starting now, with `fraction` of the time left."""
        return Deadline.after(fraction * self.seconds_left)
