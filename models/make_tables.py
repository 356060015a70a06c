"""Write scikit-learn's breast cancer table to a folder, as train.csv and, held back, new.csv."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import load_breast_cancer


def write_tables(folder: Path) -> None:
    data = load_breast_cancer()
    ids = np.arange(len(data.target))
    table = pa.table(
        [ids + 1, *data.data.T, data.target_names[data.target]],
        ["id", *data.feature_names, "diagnosis"],
    )
    is_new = ids % 5 == 0
    folder.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(table.filter(~is_new), folder / "train.csv")
    pyarrow.csv.write_csv(table.filter(is_new), folder / "new.csv")


if __name__ == "__main__":
    write_tables(Path(sys.argv[1]))
