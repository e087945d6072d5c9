"""Sample and prune the trials of a hyperparameter search, with Optuna or on a grid."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from foldloom.spec.search import ParameterRange

Sampler = Literal["tpe", "grid"]

_MIN_TRIALS_FOR_PRUNING = 4
_RANDOM_TRIAL_COUNT = 8


class Trial(BaseModel):
    """Hold the settings and the scores of one trial."""

    number: int
    point: dict[str, float]  # in the search space; for a list of choices, the index in it
    settings: dict[str, Any]
    early_score: float | None = None  # on the first folds
    score: float | None = None  # on all folds; None if the trial was pruned
    run: int | None = None  # its number in the run history

    def to_json(self) -> dict[str, Any]:
        """Return the trial's entry in the journal of a search."""
        return {
            "number": self.number,
            "point": self.point,
            "settings": self.settings,
            "early_score": self.early_score,
            "score": self.score,
            "run": self.run,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Trial":
        """Return the trial that `to_json` wrote as `entry`."""
        return cls(
            number=entry["number"],
            point=entry["point"],
            settings=entry["settings"],
            early_score=entry["early_score"],
            score=entry["score"],
            run=entry["run"],
        )


class Study:
    """Propose and prune trials.

    Each call rebuilds the Optuna study from the finished trials, so a resumed search is identical
    to an uninterrupted one.

    Args:
        space: The range of each setting.
        sampler: How points of `space` are chosen.
        greater_is_better: Whether the score is maximized.
        seed: The seed of the TPE sampler.
    """

    def __init__(
        self,
        space: Mapping[str, ParameterRange],
        sampler: Sampler,
        greater_is_better: bool,
        seed: int,
    ) -> None:
        self._space = space
        self._seed = seed
        self._greater_is_better = greater_is_better
        self._grid_axes = list(map(_build_grid_axis, space.values())) if sampler == "grid" else []
        self.max_trial_count = math.prod(map(len, self._grid_axes)) if self._grid_axes else math.inf

    def propose_trials(self, finished: Sequence[Trial], count: int) -> list[Trial]:
        """Return the `count` trials that follow the `finished` ones."""
        if self._grid_axes:
            grid = itertools.product(*self._grid_axes)
            rows = itertools.islice(grid, len(finished), len(finished) + count)
            points = [dict(zip(self._space, row, strict=True)) for row in rows]
        else:
            study = self._build_optuna_study(finished)
            points = [study.ask(self._build_distributions()).params for _ in range(count)]
        return [
            Trial(number=number, point=point, settings=self._decode_point(point))
            for number, point in enumerate(points, len(finished) + 1)
        ]

    def should_prune(self, trial: Trial, finished: Sequence[Trial]) -> bool:
        """Return whether the early score of `trial` is worse than the median of `finished`."""
        if trial.early_score is None:
            return False
        optuna_trial = self._build_optuna_study(finished).ask()
        optuna_trial.report(trial.early_score, 0)
        return bool(optuna_trial.should_prune())

    def _decode_point(self, point: Mapping[str, float]) -> dict[str, Any]:
        return {name: _decode_coordinate(self._space[name], value) for name, value in point.items()}

    def _build_distributions(self) -> dict[str, Any]:
        return {name: _build_distribution(values) for name, values in self._space.items()}

    def _build_optuna_study(self, finished: Sequence[Trial]) -> Any:
        import optuna
        from optuna.trial import TrialState, create_trial

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            direction="maximize" if self._greater_is_better else "minimize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIAL_COUNT, seed=self._seed + 1009 * len(finished)
            ),
            pruner=optuna.pruners.MedianPruner(_MIN_TRIALS_FOR_PRUNING),
        )
        distributions = self._build_distributions()
        study.add_trials(
            create_trial(
                state=TrialState.PRUNED if trial.score is None else TrialState.COMPLETE,
                value=trial.score,
                params=trial.point,
                distributions=distributions,
                intermediate_values={} if trial.early_score is None else {0: trial.early_score},
            )
            for trial in finished
        )
        return study


def _decode_coordinate(values: ParameterRange, coordinate: float) -> Any:
    if values.choices:
        return values.choices[int(coordinate)]
    return int(coordinate) if values.is_integer_range else float(f"{coordinate:.3g}")


def _build_distribution(values: ParameterRange) -> Any:
    from optuna import distributions

    if values.low is None or values.high is None:
        return distributions.CategoricalDistribution(range(len(values.choices)))
    if values.is_integer_range:
        return distributions.IntDistribution(int(values.low), int(values.high), values.log)
    return distributions.FloatDistribution(values.low, values.high, values.log)


def _build_grid_axis(values: ParameterRange) -> list[float]:
    if values.low is None or values.high is None:
        return list(range(len(values.choices)))
    if values.log:
        coordinates = np.geomspace(values.low, values.high, values.steps)
    else:
        coordinates = np.linspace(values.low, values.high, values.steps)
    if values.is_integer_range:
        coordinates = coordinates.round()
    return list(np.unique(coordinates).tolist())
