import pickle
import re

import numpy as np
import pytest

from tests import support
from xf_runtime import InputError
from xf_runtime._base.wording import as_flag, opt
from xf_trainer import ExcelFormerClassifier


def test_an_error_carries_its_options_and_leaves_other_text_alone():
    error = InputError(f"a --b.csv, \ufdd0 {{}}: pass {opt.on_bad_value('missing')} or {opt.drop}.")
    error = pickle.loads(pickle.dumps(error))
    assert error.options == [opt.on_bad_value("missing"), opt.drop]
    assert str(error) == 'a --b.csv, \ufdd0 {}: pass on_bad_value="missing" or `drop`.'
    error.wording = as_flag
    assert str(error) == "a --b.csv, \ufdd0 {}: pass --on-bad-value missing or --drop."


def test_every_option_in_a_message_is_a_commands():
    commands = ("xf-train", "xf-export", "xf-score", "xf-evaluate")
    flags = {f for c in commands for f in re.findall(r"--[a-z-]+", support.succeed(c, "-h").stdout)}
    sources = (path.read_text() for path in support.ROOT.glob("*/xf_*/**/*.py"))
    names = {name for text in sources for name in re.findall(r"\bopt\.(\w+)", text)}
    assert len(names) > 30
    assert {as_flag(getattr(opt, name)) for name in names} <= flags


def test_an_estimator_speaks_of_its_own_parameters():
    x, y = np.arange(100.0)[:, None] % 7, np.arange(100) % 2
    with pytest.raises(InputError, match="both classes as `X_val`"):
        ExcelFormerClassifier("fast", epochs=1, threshold="f1").fit(
            x, y, X_val=x[::2], y_val=y[::2]
        )
