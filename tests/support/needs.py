"""What a test may need and a machine may lack. In CI, every skip is a failure."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks import rig

ROOT = Path(__file__).parents[2]


def corpus(name):
    try:
        return rig.corpus(name)
    except FileNotFoundError:
        pytest.skip(f"the corpus {name} is absent; set PILLION_CORPORA")


def service_url(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def program(name):
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools" / "bin"), "/usr/sbin"])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def node_package(name):
    program("node")
    path = ROOT / "tests" / "node" / "node_modules" / name
    return path if path.exists() else pytest.skip(f"{name} is not installed; run npm ci in tests/node")
