"""The part of `benchmarks.jobs` that measures a vector column: images, and embedded texts."""

import ast
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from catboost import CatBoostClassifier, Pool
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split

from benchmarks.catboost_peer import QUIET
from benchmarks.harness import Result
from xf_trainer import ExcelFormerClassifier

_ENCODER = "Xenova/all-MiniLM-L6-v2"
_PACKAGES = ("numpy", "scipy", "pandas", "sklearn", "matplotlib", "pyarrow")
_PENALTIES = {"C": np.logspace(-4, 4, 10)}
_N_TEXTS = 500  # from each package


def _summaries(package: str) -> list[str]:
    """Return a sample of the first lines of a package's docstrings."""
    lines = set()
    for path in Path(find_spec(package).origin).parent.rglob("*.py"):
        if "tests" not in path.parts:
            nodes = ast.walk(ast.parse(path.read_bytes()))
            texts = (ast.get_docstring(n) for n in nodes if isinstance(n, ast.FunctionDef))
            lines.update(text.splitlines()[0] for text in texts if text)
    return np.random.default_rng(0).permutation(sorted(lines))[:_N_TEXTS].tolist()


def docstrings() -> tuple[np.ndarray, np.ndarray]:
    """Return embedded sentences, and the package that each is from. This downloads the encoder."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(_ENCODER, "tokenizer.json"))
    session = onnxruntime.InferenceSession(hf_hub_download(_ENCODER, "onnx/model.onnx"))

    def embedded(text: str) -> np.ndarray:
        tokens = tokenizer.encode(text)
        ids = np.array([tokens.ids[: sum(tokens.attention_mask)]])  # without the padding
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, feeds)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    pairs = [(embedded(text), package) for package in _PACKAGES for text in _summaries(package)]
    return tuple(map(np.array, zip(*pairs, strict=True)))


def measure(name: str) -> Result:
    x, y = load_digits(return_X_y=True) if name == "digits" else docstrings()
    x, new, y, truth = train_test_split(x / abs(x).max(), y, stratify=y, random_state=0)
    frame, new_frame = (pd.DataFrame({"vector": list(part)}) for part in (x, new))
    ours = ExcelFormerClassifier(threads=1).fit(frame, y)
    pool = partial(Pool, embedding_features=["vector"])
    trees = CatBoostClassifier(**QUIET).fit(pool(frame, y))
    linear = GridSearchCV(LogisticRegression(max_iter=1_000), _PENALTIES, scoring="neg_log_loss")
    linear.fit(x, y)
    error = partial(log_loss, truth)
    return {
        "ours": error(ours.predict_proba(new_frame)),
        "peer": error(trees.predict_proba(pool(new_frame))),
        "note": f"log loss; a tuned logistic regression has {error(linear.predict_proba(new)):.4g}",
    }


JOBS = {f"{name}, vectors": partial(measure, name) for name in ("digits", "docstrings")}
