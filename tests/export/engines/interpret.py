"""Runs the fused kernel in Triton's interpreter: python -m tests.export.engines.interpret FOLDER...

Triton chooses between compiling and interpreting when it is imported, so this needs a process of
its own. Each model's folder holds `rows.npz`, and is given `interpreted.npy`.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch

from xf_export._architectures.folding import read_checkpoint
from xf_export._engines.fused import pack_fused

os.environ["TRITON_INTERPRET"] = "1"
N_SPARE_ROWS = 3


def interpret(folder):
    from xf_export._engines.fused_kernel import excelformer

    packed, rows = pack_fused(read_checkpoint(folder)), np.load(folder / "rows.npz")
    n_rows = len(rows["numbers"])
    outputs = torch.full((n_rows + N_SPARE_ROWS, packed.constants["N_OUTPUTS"]), -7.0)
    numbers, codes = (
        torch.from_numpy(np.ascontiguousarray(rows[name])) for name in ("numbers", "codes")
    )
    weights = map(torch.from_numpy, packed.buffers.values())
    grid = (-(-n_rows // packed.constants["ROWS"]),)
    excelformer[grid](numbers, codes, outputs, *weights, n_rows, **packed.constants)
    assert (outputs[n_rows:] == -7).all(), "it wrote past the last row"
    np.save(folder / "interpreted.npy", outputs[:n_rows].numpy())


if __name__ == "__main__":
    for name in sys.argv[1:]:
        interpret(Path(name))
