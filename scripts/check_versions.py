"""Run the demo and the version-sensitive tests at one end of the supported version range.

`lowest` pins every direct dependency to its lower bound in pyproject.toml, on the oldest supported
Python. `newest` installs without constraints on the newest Python that the dependencies support.
Each environment is a virtual environment under `--directory`, which later runs reuse.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEWEST_PYTHON_VERSION = "3.14"  # CatBoost publishes no wheel for a later one
TEST_PATHS = ("tests/models", "tests/formats")


def pin_lower_bound(requirement: str) -> str:
    """Turn `name>=1.2,<2` into `name==1.2`."""
    match = re.match(r"([\w.\[\],-]+)>=([\w.]+)", requirement)
    if match is None:
        raise SystemExit(f'pyproject.toml: the dependency "{requirement}" has no lower bound.')
    return f"{match[1]}=={match[2]}"


def run_command(*arguments: str | Path, cwd: Path = ROOT) -> None:
    print("+", *arguments, flush=True)
    # The developer's Prefect server and store must play no part.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PREFECT_", "FOLDLOOM_"))
    }
    with tempfile.TemporaryDirectory() as prefect_home:
        environment["PREFECT_HOME"] = prefect_home
        status = subprocess.run(arguments, cwd=cwd, env=environment, check=False).returncode
    if status:
        raise SystemExit(f"{arguments[0]} exited with status {status}.")


def find_python(version: str, variable: str, directory: Path) -> Path:
    """Return the interpreter in `variable` or on PATH, or else install one with uv or conda."""
    if given := os.environ.get(variable):
        return Path(given)
    found = shutil.which(f"python{version}")
    # pyenv puts a shim on PATH even for a version that is not active.
    if found and subprocess.run([found, "-V"], capture_output=True, check=False).returncode == 0:
        return Path(found)
    prefix = directory / f"python{version}"
    if (prefix / "bin" / "python").exists():
        return prefix / "bin" / "python"
    if uv := shutil.which("uv"):
        run_command(uv, "venv", "--python", version, prefix)
    elif conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        run_command(conda, "create", "-y", "-p", prefix, "-c", "conda-forge", f"python={version}")
    else:
        raise SystemExit(
            f"Python {version} was not found. Set {variable} to its path, or install uv or conda."
        )
    return prefix / "bin" / "python"


def install_environment(name: str, directory: Path) -> Path:
    """Create or update the environment `name`, and return its bin directory."""
    if name == "lowest":
        version = PROJECT["requires-python"].removeprefix(">=")
        arguments = [pin_lower_bound(requirement) for requirement in PROJECT["dependencies"]]
    else:
        version, arguments = NEWEST_PYTHON_VERSION, ["--upgrade", "--upgrade-strategy", "eager"]
    variable, bin_directory = f"{name.upper()}_PYTHON", directory / name / "bin"
    python = find_python(version, variable, directory)
    if _read_version(bin_directory / "python") != _read_version(python):
        run_command(python, "-m", "venv", "--clear", bin_directory.parent)
    # Otherwise setuptools packages the files of its last build too, even deleted ones.
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)
    run_command(bin_directory / "pip", "install", "--quiet", *arguments, ROOT, "pytest")
    return bin_directory


def _read_version(python: Path) -> bytes | None:
    return subprocess.check_output([python, "-V"]) if shutil.which(python) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", choices=("lowest", "newest"))
    parser.add_argument("--directory", type=Path, required=True)
    options = parser.parse_args()
    bin_directory = install_environment(options.environment, options.directory.resolve())
    run_command(bin_directory / "python", "-V")
    with tempfile.TemporaryDirectory() as demo_directory:
        run_command(bin_directory / "foldloom", "demo", cwd=Path(demo_directory))
    # A deprecation that users would see is a failure.
    run_command(bin_directory / "pytest", "--quiet", "-W", "error::FutureWarning", *TEST_PATHS)


if __name__ == "__main__":
    main()
