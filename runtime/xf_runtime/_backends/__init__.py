"""Ways to run a model: encoded rows in, a fresh array out."""

from typing import Protocol

from xf_runtime._arrays import Encoded, Floats


class Backend(Protocol):
    chunk_rows: int
    """The most rows that one call of `run` may be given."""
    concurrency: int
    """How many threads should call `run` at once to keep the hardware busy."""

    def run(self, rows: Encoded) -> Floats:
        """Safe to call from many threads."""

    def close(self) -> None: ...
