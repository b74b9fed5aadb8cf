"""The wheel, built once and installed outside the checkout."""

import fcntl
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import duckdb
import pytest

from harness.session import ROOT


def site_packages(environment):
    return Path(sysconfig.get_path("purelib", vars={"base": environment}))


def install_wheel(folder):
    # Without SOURCES it ships the build that the other tests use, and never compiles.
    make = ["make", "wheel", f"DUCKDB={duckdb.__version__}", "SOURCES=", f"WHEEL_DIR={folder}"]
    subprocess.run(make, cwd=ROOT, check=True)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder, symlinks=True)
    # The tests' own packages must meet the wheel's requirements, as pip is given no index.
    (site_packages(folder) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [folder / "bin/python", "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--no-index", wheel], check=True)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A virtual environment. Parallel test processes share it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "installed"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "bin/hoglake").exists():
            install_wheel(folder)
    return folder


@pytest.fixture
def installed_packages(installed):
    return site_packages(installed)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOGLAKE_EXTENSION", "PYTHONPATH"):
        monkeypatch.delenv(variable, raising=False)
