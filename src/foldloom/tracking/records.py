"""Store the run history: one file per run or tuning trial, never garbage-collected.

runs/<number>.json          a `RunRecord`
runs/scored/<name>.parquet  out-of-fold predictions with their keys and labels, for comparing runs
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel

from foldloom.errors import make_unknown_name_error
from foldloom.utils.files import write_json
from foldloom.utils.versioned_json import read_versioned_json

RUN_RECORD_FORMAT_VERSION = 1


class RunRecord(BaseModel):
    """Describe one run or tuning trial. The field names are the stored keys."""

    format: int = RUN_RECORD_FORMAT_VERSION
    kind: Literal["run", "trial"]
    time: str
    name: str  # of the spec
    metric: str
    score: float | None  # out of fold
    fold_scores: list[float | None]
    holdout: float | None = None
    tuned: bool  # settings were chosen on this score
    seconds: float
    seeds: int = 1
    spec: dict[str, Any]  # with the preset's choices and every default
    inputs: dict[str, list[str]]  # by table: its files' digests
    code: dict[str, str]  # the digests of foldloom's code and of the user's modules
    versions: dict[str, str]
    models: list[dict[str, Any]] = []  # the leaderboard
    computed: dict[str, float]  # the seconds of each step that was not cached
    scored: str  # the file name of the out-of-fold snapshot


class RunHistory:
    """Read and append the run records of the artifact store at `root_directory`."""

    def __init__(self, root_directory: Path) -> None:
        self.directory = root_directory / "runs"

    def list_run_numbers(self) -> list[int]:
        """Return the numbers of all records in ascending order."""
        return sorted(
            int(path.stem) for path in self.directory.glob("*.json") if path.stem.isdecimal()
        )

    def read_run(self, run: int | str) -> RunRecord:
        """Return the record of `run`, which is a run number or "last"."""
        numbers = {str(number): number for number in reversed(self.list_run_numbers())}
        if numbers:
            numbers = {"last": max(numbers.values()), **numbers}
        if str(run) not in numbers:
            raise make_unknown_name_error("run", str(run), numbers)
        return self._read_record(numbers[str(run)])

    def iterate_newest_first(self) -> Iterator[tuple[int, RunRecord]]:
        """Yield each run number with its record, newest first."""
        return ((number, self._read_record(number)) for number in reversed(self.list_run_numbers()))

    def get_oof_snapshot_path(self, name: str) -> Path:
        """Return the path of the out-of-fold snapshot with the file name `name`."""
        return self.directory / "scored" / Path(name).name

    def add_record(self, record: RunRecord) -> int:
        """Append `record` and return its run number."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / "lock"):
            number = max(self.list_run_numbers(), default=0) + 1
            write_json(self._get_record_path(number), record.model_dump(mode="json"))
        return number

    def _get_record_path(self, number: int) -> Path:
        return self.directory / f"{number}.json"

    def _read_record(self, number: int) -> RunRecord:
        return read_versioned_json(
            RunRecord, self._get_record_path(number), RUN_RECORD_FORMAT_VERSION, "remove it"
        )
