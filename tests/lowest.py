"""Prints pip's constraints for the lowest version that pyproject.toml allows of each library."""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

# Their lowest builds are gigabytes, or on NVIDIA's own index.
_AS_THEY_ARE = ("torch", "triton", "tensorrt", "tensorrt-cu12")

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
lowest = {}
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        lowest.setdefault(*found.groups())
# The tests' MLflow server must match the client, and has no upper bounds on what later broke it.
lowest |= {"mlflow": lowest["mlflow-skinny"], "sqlalchemy": "2.0.*", "starlette": "0.*"}
sys.stdout.writelines(
    f"{name}=={version}\n" for name, version in lowest.items() if name not in _AS_THEY_ARE
)
