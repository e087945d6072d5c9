"""How often the gate keeps the model that proves worse in the next month, on synthetic events.

python benchmarks/gate.py [--seeds 20]

Each replay retrains a `population` spec once a month: unedited, or after a helpful, neutral or
harmful edit. A harmful edit is reverted a month later; the others stay in the spec, even if they
were refused. Each policy keeps the new model or its current one, and both are scored on the next
month's outcomes. The regret is the AUC by which the kept model trails the better of the two.
"""

import argparse
import copy
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from foldloom import load_model
from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import run_steps_locally
from foldloom.pipeline.registration_result import RegistrationResult
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject
from foldloom.utils.cpu import get_cpu_count
from foldloom.versions.registration import register_model
from foldloom.versions.registry import ModelRegistry

CUSTOMER_COUNT = 600
FIRST_MONTH = 6  # the number of months of events at the first training
EDITS = ("none", "none", "helpful", "helpful", "neutral", "neutral", "harmful", "harmful")
MONTH_STARTS = pd.date_range("2024-01-01", periods=FIRST_MONTH + len(EDITS) + 2, freq="MS")
# The effect of a customer's interest in each page on the log rate of next month's orders.
PAGE_EFFECTS = {"cart": 0.7, "search": 0.45, "offers": 0.3, "help": 0.0, "home": 0.0}
MONTHLY_DRIFT = 0.05  # the standard deviation of an effect's change


def generate_events(generator: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Return `orders` and `visits`. A month's visits indicate the next month's order rate."""
    effects = np.array(list(PAGE_EFFECTS.values()))
    is_informative = effects > 0
    base_log_rates = generator.normal(-0.8, 0.5, CUSTOMER_COUNT)
    interests = np.zeros((len(effects), CUSTOMER_COUNT))
    orders = []
    visits = []
    for month_start in MONTH_STARTS[:-1]:
        order_rates = np.exp(base_log_rates + effects @ interests)
        orders.append(draw_events(generator, order_rates, month_start))
        interests = generator.normal(size=interests.shape)
        for page, interest in zip(PAGE_EFFECTS, interests, strict=True):
            events = draw_events(generator, 2 * np.exp(0.7 * interest), month_start)
            visits.append(events.assign(page=page))
        effects = effects + is_informative * generator.normal(0, MONTHLY_DRIFT, len(effects))
    return {"orders": pd.concat(orders), "visits": pd.concat(visits)}


def draw_events(
    generator: np.random.Generator, rates: np.ndarray, month_start: pd.Timestamp
) -> pd.DataFrame:
    """Return a Poisson number of events for each customer in the month from `month_start`."""
    customers = np.repeat(np.arange(len(rates)), generator.poisson(rates))
    seconds = generator.integers(month_start.days_in_month * 86_400, size=len(customers))
    return pd.DataFrame(
        {"customer": customers, "time": month_start + pd.to_timedelta(seconds, "s")}
    )


def build_page_block(page: str) -> dict[str, Any]:
    where = f"page = '{page}'"
    return {
        "kind": "aggregate",
        "table": "visits",
        "where": where,
        "stats": [],
        "windows": "1 month",
    }


def build_initial_spec() -> dict[str, Any]:
    orders_block = {"kind": "aggregate", "table": "orders", "stats": [], "windows": "3 months"}
    return {
        "name": "replay",
        "population": {"table": "visits", "every": "1 month", "start": "2024-02-01"},
        "key": ["customer", "as_of"],
        "cutoff": "as_of",
        "horizon": "28 days",
        "target": "buys",
        "label": {"table": "orders"},
        "metric": "roc_auc",
        "tables": {
            name: {"path": f"{name}.parquet", "link": "customer", "time": "time"}
            for name in ("orders", "visits")
        },
        "features": {"orders": orders_block, "cart": build_page_block("cart")},
        "models": {"lightgbm": {"rounds": 30, "num_leaves": 6, "learning_rate": 0.15}},
        "folds": {"count": 2},
        "ensemble": {"calibrate": "none"},
    }


def apply_edit(spec: dict[str, Any], edit: str, generator: np.random.Generator) -> dict[str, Any]:
    """Return a copy of `spec` with a random edit of the kind `edit`."""
    spec = copy.deepcopy(spec)
    features = spec["features"]
    if edit in ("helpful", "neutral"):
        pages = [
            page
            for page, effect in PAGE_EFFECTS.items()
            if page not in features and (effect > 0) == (edit == "helpful")
        ]
        page = pages[generator.integers(len(pages))]
        features[page] = build_page_block(page)
    elif edit == "harmful":
        variant = generator.integers(3)
        if variant == 0:
            del features["cart"]
        elif variant == 1:
            features["cart"]["windows"] = "10 days"
        else:
            overfitting = {"num_leaves": 63, "learning_rate": 0.5, "min_data_in_leaf": 2}
            spec["models"]["lightgbm"] |= overfitting
    return spec


def release_spec(spec: dict[str, Any], directory: Path) -> RegistrationResult:
    """Train `spec` on the tables in `directory`, in this process, and apply the gate."""
    project = ResolvedProject.locate(spec, spec_directory=directory).complete()
    run = TrainingRun(project, RunOptions(release=True))
    executor = StepExecutor(project.store, project.spec.name, directory, in_process=True)
    step_results = run_steps_locally(run.graph.values(), executor)
    run.publish(step_results)
    return register_model(run, step_results, in_process=True)


def score_version(model_directory: Path, orders: pd.DataFrame, cutoff: pd.Timestamp) -> float:
    """Return the AUC of a version's predictions at `cutoff`, against the later `orders`."""
    rows = pd.DataFrame({"customer": range(CUSTOMER_COUNT), "as_of": cutoff.date()})
    later = orders[orders.time.between(cutoff, cutoff + pd.Timedelta(days=28), "left")]
    model = load_model(model_directory)
    predictions = model.predict(rows, model.manifest.locations)
    return float(roc_auc_score(rows.customer.isin(later.customer), predictions.proba_1))


def run_replay(seed: int) -> list[dict[str, Any]]:
    """Return one record for each policy and each month after the first, in the replay `seed`."""
    with tempfile.TemporaryDirectory() as directory:
        return replay_months(np.random.default_rng(seed), Path(directory))


def replay_months(generator: np.random.Generator, directory: Path) -> list[dict[str, Any]]:
    tables = generate_events(generator)
    registry = ModelRegistry(directory, "replay")
    spec = build_initial_spec()
    records = []
    for month, edit in enumerate(["none", *generator.permutation(EDITS)]):
        cutoff = MONTH_STARTS[FIRST_MONTH + month]
        for name, events in tables.items():
            events[events.time < cutoff].to_parquet(directory / f"{name}.parquet", index=False)
        edited_spec = apply_edit(spec, edit, generator)
        if edit != "harmful":
            spec = edited_spec
        result = release_spec(edited_spec, directory)
        if result.previous_version is None:
            continue
        candidate = result.version
        current_versions = {"gate": result.previous_version, "always promote": candidate - 1}
        scores = {
            version: score_version(
                registry.get_version_directory(version), tables["orders"], cutoff
            )
            for version in {candidate, *current_versions.values()}
        }
        for policy, current in current_versions.items():
            is_promoted = policy != "gate" or result.is_current
            score = scores[candidate if is_promoted else current]
            regret = max(scores[candidate], scores[current]) - score
            records.append(
                {
                    "policy": policy,
                    "edit": edit,
                    "promoted": is_promoted,
                    "AUC": score,
                    "regret": regret,
                }
            )
    return records


def summarize_decisions(decisions: pd.DataFrame) -> pd.DataFrame:
    """Return the figures of each policy, overall and for each kind of edit."""
    decisions = pd.concat([decisions.assign(edit="all"), decisions])
    decisions = decisions.assign(worse=decisions.regret > 0, far_worse=decisions.regret > 0.01)
    return decisions.groupby(["edit", "policy"]).agg(
        **{
            "decisions": ("regret", "size"),
            "promoted": ("promoted", "mean"),
            "kept worse": ("worse", "mean"),
            "by over 0.01": ("far_worse", "mean"),
            "mean regret": ("regret", "mean"),
            "mean AUC": ("AUC", "mean"),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    os.environ.pop("FOLDLOOM_HOME", None)  # each replay has its own store
    with ProcessPoolExecutor(get_cpu_count()) as pool:
        replays = pool.map(run_replay, range(parser.parse_args().seeds))
        records = [record for replay in replays for record in replay]
    print(summarize_decisions(pd.DataFrame(records)).round(4).to_string())


if __name__ == "__main__":
    main()
