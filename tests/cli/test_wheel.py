"""Installation from a wheel."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.integration


def test_demo_runs_from_a_wheel_next_to_user_packages_named_flows_and_tasks(tmp_path):
    source_directory = tmp_path / "source"
    working_directory = tmp_path / "work"
    for name in ("src", "tasks", "flows"):
        shutil.copytree(
            ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__")
        )
        (working_directory / name).mkdir(parents=True)
        (working_directory / name / "__init__.py").write_text(
            "raise SystemExit('the wrong package')"
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source_directory],
        check=True,
    )
    [wheel] = tmp_path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "foldloom"
    }

    # The dependencies come from this environment; foldloom itself comes from the wheel.
    venv.create(tmp_path / "env")
    subprocess.run(
        [*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", wheel], check=True
    )
    [site_packages] = tmp_path.glob("env/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([tmp_path / "env/bin/foldloom", "demo"], cwd=working_directory, check=True)
    assert len(pd.read_parquet(working_directory / "foldloom-demo/out/predictions.parquet")) == 1000
