"""Sizes past which input is refused at once, and how long we wait. The manual lists them."""

MAX_COLUMNS = 20_000
MAX_FEATURES = 1_000
MAX_CLASSES = 1_000
MAX_TARGETS = 500
MAX_VECTOR_LENGTH = 8_192
MAX_LEVELS = 200_000
MAX_TOTAL_LEVELS = 400_000  # each is a row of every member's table, and a graph must fit in 2 GB
MAX_CELL_BYTES = 2**20
MAX_ROW_BYTES = 2**24
MAX_TITLE_ROWS = 100
MAX_EMPTY_CELLS = 4_000_000  # of a sheet, past those that its filled ones account for
MIN_TRAINING_ROWS = 10
LARGEST_TERM = 1e18  # of a number that enters a prediction directly, which must stay finite


class Timeouts:
    """The timeouts, in seconds, for a failing object store and for a database lock."""

    store: float = 30
    lock: float = 60
