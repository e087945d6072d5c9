"""What Prefect and the store add to a cold run, against a running server.

python benchmarks/overhead.py WORK/telstra/spec.yaml

The baseline calls the same steps' operations in the same worker processes, passing files between
directories, with no keys, digests, records or tasks. Each side is a separate process, and its
time is the median of three runs, which alternate.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from serving import API, COMMAND, serve_in_background

from foldloom.engine.executor import StepExecutor, StepResult
from foldloom.engine.scheduler import run_steps_locally
from foldloom.engine.step import Step
from foldloom.engine.worker_pool import shutdown_idle_workers
from foldloom.pipeline.graphs.training import build_training_graph
from foldloom.project.project import ResolvedProject
from foldloom.store.artifact_store import ArtifactRef, ArtifactStore


class UnhashedStore(ArtifactStore):
    """A store that numbers its files instead of hashing them."""

    _numbers = itertools.count()

    def get_object_path(self, name: str) -> Path:
        return self.root_directory / name

    def add_file(self, file: Path) -> str:
        return file.replace(self.get_object_path(f"{next(self._numbers)}{file.suffix}")).name

    def write_record(self, key: str, files: dict[str, str], info: dict) -> ArtifactRef:
        return ArtifactRef(key, dict(sorted(files.items())), info)


class UncachedExecutor(StepExecutor):
    def run(self, step: Step, upstream: list[StepResult]) -> StepResult:
        artifacts = {result.step_name: result.artifact for result in upstream}
        output_directory = Path(tempfile.mkdtemp(dir=self.store.root_directory))
        return StepResult(
            step.id, self._compute_step(step, "", artifacts, output_directory), "it is timed"
        )


def call_directly(spec: Path) -> None:
    project = ResolvedProject.open(spec)
    executor = UncachedExecutor(
        UnhashedStore(project.store.root_directory), project.spec.name, project.spec_directory
    )
    run_steps_locally(build_training_graph(project).values(), executor)
    shutdown_idle_workers()  # as the command does


def measure_seconds(command: list[object], **environment: str) -> float:
    with tempfile.TemporaryDirectory() as store_directory:
        start = time.perf_counter()
        settings = os.environ | environment | {"FOLDLOOM_HOME": store_directory}
        subprocess.run(list(map(str, command)), env=settings, check=True, capture_output=True)
        return time.perf_counter() - start


def main(spec: Path) -> None:
    with serve_in_background(spec), tempfile.TemporaryDirectory() as output_directory:
        commands = (
            [sys.executable, __file__, spec, "directly"],
            [COMMAND, "run", spec, "--out", output_directory],
        )
        rounds = [
            [measure_seconds(command, PREFECT_API_URL=API) for command in commands]
            for _ in range(3)
        ]
    baseline_seconds, run_seconds = map(statistics.median, zip(*rounds, strict=True))
    print(*(f"{first:.1f} and {second:.1f} s;" for first, second in rounds))
    overhead = run_seconds / baseline_seconds - 1
    print(f"{baseline_seconds:.1f} s directly, {run_seconds:.1f} s as a run: {overhead:.1%} more")


if __name__ == "__main__":
    (call_directly if "directly" in sys.argv else main)(Path(sys.argv[1]).absolute())
