"""Run Python code in a subprocess with an isolated Prefect home."""

import os
import subprocess
import sys
from contextlib import contextmanager


def build_environment(home):
    inherited = {name: value for name, value in os.environ.items() if "PREFECT" not in name}
    return inherited | {"PREFECT_HOME": str(home)}


@contextmanager
def start_script(code, home, **variables):
    command = [sys.executable, "-c", code]
    env = build_environment(home) | variables
    with subprocess.Popen(command, env=env, cwd=home, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def run_script(code, home, **variables):
    with start_script(code, home, **variables) as process:
        stdout, _ = process.communicate(timeout=180)
    assert process.returncode == 0
    return stdout.strip()
