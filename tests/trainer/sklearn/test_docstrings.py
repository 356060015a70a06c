"""The estimators' docstrings name every parameter, and their examples run."""

import doctest
import inspect
import re

import pytest

from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

CLASSES = [ExcelFormerClassifier, ExcelFormerRegressor]
SCIKIT_LEARNS_METHODS = {"fit", "get_params", "predict", "predict_proba", "score"}
# What is inherited from scikit-learn keeps scikit-learn's docstring.
METHODS = {
    method.__qualname__: method
    for kind in CLASSES
    for name, method in inspect.getmembers(kind, inspect.isroutine)
    if not name.startswith(("_", "set_")) and method.__module__.startswith("xf_trainer")
}
PUBLIC = {kind.__name__: kind for kind in CLASSES} | METHODS
WITH_EXAMPLES = [name for name in PUBLIC if PUBLIC[name].__name__ not in SCIKIT_LEARNS_METHODS]


def documented_parameters(docstring):
    """Return the names in the `Args:` section, where an entry may start "a, b: "."""
    section = docstring.partition("\nArgs:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^ {4}(\w+(?:, \w+)*): \S", section, re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


def test_the_methods_are_found():
    names = {method.__name__ for method in METHODS.values()}
    assert names >= SCIKIT_LEARNS_METHODS | {"explain", "predict_quantiles", "save"}


@pytest.mark.parametrize("name", PUBLIC)
def test_args_names_every_parameter_and_no_other(name):
    parameters = inspect.signature(PUBLIC[name]).parameters.keys() - {"self"}
    assert documented_parameters(inspect.cleandoc(PUBLIC[name].__doc__)) == parameters


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = inspect.cleandoc(PUBLIC[name].__doc__).partition("\nExample:\n")[2]
    test = doctest.DocTestParser().get_doctest(example, {}, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(test)
    assert results.attempted
    assert not results.failed
