"""How a parser says which cell it cannot read."""


class CellError(Exception):
    """A cell that must not be guessed at. The encoder adds the file and column, and re-raises."""

    def __init__(self, row: int, complaint: str) -> None:
        super().__init__(complaint)
        self.row = row
