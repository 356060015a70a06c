"""Every public name gives its arguments, and an example that runs.

The examples of `xf_runtime.mlflow` and `xf_runtime.spark` run with the tests of those modules.
"""

import inspect
import re
import shutil

import pyarrow.csv
import pytest

import xf_export
import xf_runtime
from tests import support
from tests.examples import public_objects, run_example
from xf_runtime import mlflow, spark, triton

RUNNABLE = public_objects(xf_runtime) | public_objects(xf_export)
PUBLIC = RUNNABLE | public_objects(mlflow) | public_objects(spark)


def parameters_of(documented):
    """Return a function's parameters, or those of the constructor that a class itself defines."""
    function = vars(documented).get("__init__") if inspect.isclass(documented) else documented
    return set(inspect.signature(function).parameters) - {"self"} if function else set()


def documented_parameters(docstring):
    """Return the names that an `Args:` section lists. An entry may list several, with commas."""
    section = docstring.partition("\nArgs:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^    (\w[\w, ]*):", section, re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


@pytest.fixture
def working_folder(tmp_path, monkeypatch):
    """A working folder with the files that the examples name. Stored models need no training."""
    stored = support.ROOT / "tests" / "compatibility" / "format-5"
    shutil.copytree(stored / "binary-blocks", tmp_path / "model")
    shutil.copytree(stored / "intervals-no-blocks", tmp_path / "quantile-model")
    pyarrow.csv.write_csv(support.with_extras(support.orders()), tmp_path / "orders.csv")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_gives_its_arguments_and_an_example(name):
    docstring = inspect.cleandoc(PUBLIC[name].__doc__ or "")
    assert ">>> " in docstring.partition("\nExample:\n")[2]
    assert documented_parameters(docstring) == parameters_of(PUBLIC[name])


@pytest.mark.parametrize("name", RUNNABLE)
def test_an_example_runs(name, working_folder):
    """A method's example goes on from the example of its class."""
    owner, _, method = name.partition(".")
    names = run_example(RUNNABLE[owner])
    if method:
        run_example(RUNNABLE[name], **names)


@pytest.mark.parametrize("name", triton.__all__)
def test_a_triton_example_names_the_class_as_the_server_expects(name):
    model = getattr(triton, name)
    assert run_example(model)["TritonPythonModel"] is model
