"""Define the result of a training run."""

import io
import shutil
import tempfile
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldloom.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd

    from foldloom.inference.saved_model import SavedModel
    from foldloom.metrics.confidence_intervals import ConfidenceInterval
    from foldloom.pipeline.registration_result import RegistrationResult

OOF_FILE = "oof.parquet"
PREDICTIONS_FILE = "predictions.parquet"
REPORT_FILE = "report.html"


@dataclass(frozen=True)
class TrainingResult:
    """Hold the scores, predictions and model of a run, and which steps it computed."""

    metric: str
    reasons: dict[str, str]  # why each computed step was not cached, keyed by step name
    cached: list[str]
    leaderboard_rows: list[dict[str, Any]]
    notes: list[str]  # dropped or unmatched rows, and caveats about the score
    out: Path | None  # the output directory; None after a partial run, which writes nothing
    holdout: "ConfidenceInterval | None" = None  # the score on the spec's holdout
    # Keyed by path relative to `out`. Held in memory, because a later run replaces the files in
    # `out` and `gc` removes those in the store.
    file_contents: dict[str, bytes] = field(default_factory=dict, repr=False)
    registration: "RegistrationResult | None" = None  # the gate's decision; None without `release`

    @property
    def score(self) -> float | None:
        """Return the out-of-fold score. After a partial run, that of its best model, if any."""
        return float(self.leaderboard_rows[0]["score"]) if self.leaderboard_rows else None

    @property
    def computed(self) -> list[str]:
        """Return the names of the steps that were computed."""
        return list(self.reasons)

    @property
    def leaderboard(self) -> "pd.DataFrame":
        """Return the scores of the models, baselines and blends, the final prediction first."""
        import pandas as pd

        return pd.DataFrame(self.leaderboard_rows)

    @property
    def oof(self) -> "pd.DataFrame":
        """Return the out-of-fold predictions of the training rows, with their labels and folds."""
        return self._read_frame(OOF_FILE)

    @property
    def predictions(self) -> "pd.DataFrame":
        """Return the predictions of the test rows."""
        return self._read_frame(PREDICTIONS_FILE)

    @property
    def model(self) -> "SavedModel":
        """Load the saved model from a temporary directory that is deleted with the model."""
        from foldloom.inference.saved_model import load_model

        self._require_full_run("model")
        directory = Path(tempfile.mkdtemp(prefix="foldloom-"))
        try:
            for name, contents in self.file_contents.items():
                if name.startswith("model/"):
                    (directory / name).parent.mkdir(parents=True, exist_ok=True)
                    (directory / name).write_bytes(contents)
            model = load_model(directory / "model")
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        weakref.finalize(model, shutil.rmtree, directory, ignore_errors=True)
        return model

    def _read_frame(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        self._require_full_run(name)
        if name not in self.file_contents:
            raise UsageError(f'the spec has no "test" table, so the run has no {name}.')
        return pd.read_parquet(io.BytesIO(self.file_contents[name]))

    def _require_full_run(self, name: str) -> None:
        if self.out is None:
            raise UsageError(f"a partial run writes no {name}.")
