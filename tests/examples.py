"""Running the examples in the docstrings of public names."""

import doctest
import inspect


def public_objects(module):
    """Return, by name, what the module's `__all__` lists and its classes' own public methods."""
    objects = {name: getattr(module, name) for name in module.__all__}
    methods = {
        f"{owner}.{name}": getattr(kind, name)
        for owner, kind in objects.items()
        if inspect.isclass(kind)
        for name in vars(kind)
        if not name.startswith("_") and inspect.isroutine(getattr(kind, name))
    }
    return objects | methods


def run_example(documented, **names):
    """Run an object's example with these names defined, and return the names that it leaves."""
    text = inspect.cleandoc(documented.__doc__)
    test = doctest.DocTestParser().get_doctest(text, names, documented.__qualname__, None, None)
    assert test.examples, f"{test.name} has no example"
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    result = runner.run(test, out=report.append, clear_globs=False)
    assert not result.failed, "".join(report)
    return test.globs
