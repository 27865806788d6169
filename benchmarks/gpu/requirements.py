"""Compares the installed packages with pyproject.toml. A GPU image brings its own, which may be too old."""

import importlib.metadata
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ENGINE_PACKAGES = "numpy", "torch", "transformers"
HARNESS_PACKAGES = (
    *("accelerate", "bm25s", "chardet", "huggingface-hub", "langchain-core"),
    *("platformdirs", "psutil", "pydantic", "scipy", "tokenizers"),
)


def find_unmet_requirements(names):
    """Return a sentence for each of the packages `names` that is missing or has an unsupported version."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["local"]])
    requirements = {requirement.name: requirement for requirement in declared}
    unmet = []
    for name in names:
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            version = None
        if version is None or not requirements[name].specifier.contains(version, prereleases=True):
            found = f"has version {version}" if version else "is not installed"
            unmet.append(f"{name} {found}. Run: pip install '{requirements[name]}'")
    return unmet
