"""Replays months of event data against `foldloom serve`, and checks each run with pandas.

tests/flows/deploy/test_replay.py runs it on synthetic data, and benchmarks/replay.py on real data.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import pytest
import yaml
from prefect_api import find_free_port, wait_until
from prefect_server import ServeProcess, create_client_from_export_line
from sklearn.metrics import roc_auc_score
from support import run_cli

from foldloom.flows import plan

FLOWS = ("training", "scoring", "monitoring")
TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Scenario:
    """A population spec with the cutoff column `as_of`, and all the data that it will ever have."""

    spec: dict
    tables: dict[str, pd.DataFrame]
    months: list[pd.Timestamp]  # the ends of the data; at the last, the population's feed stalls
    compute_labels: Callable  # of the entities, given them and the events within the horizon
    helpful_block: dict
    harmful_features: dict


class Replay:
    """Runs `scenario` in `directory`. `rounds` collects the three flow runs of each round."""

    def __init__(self, scenario, directory):
        self.scenario = scenario
        self.spec = scenario.spec
        self.directory = directory
        self.spec_path = directory / "spec.yaml"
        self.rounds = {}
        table = self.spec["population"]["table"]
        self.events = scenario.tables[table]
        self.entity = self.spec["tables"][table]["link"]
        self.times = self.events[self.spec["tables"][table]["time"]]
        self.horizon = pd.Timedelta(self.spec["horizon"])
        self.scores = {}
        self.cutoff_count = 0

    def run(self, *options, **environment):
        """Serve the spec with `options` and `environment`. Return the batches of `monitor`."""
        *healthy_months, stalled_month = self.scenario.months
        self.write_spec(self.spec["features"])
        self.write_tables(healthy_months[0])
        options = ["--port", find_free_port(), "--score-after-training", *options]
        with ServeProcess(self.spec_path, *options, **environment) as serve_process:
            self.api = create_client_from_export_line(serve_process.read_output())
            self.deployments = {
                flow: self.api.wait_for_deployment(f"{self.spec['name']}-{flow}") for flow in FLOWS
            }
            for version, month in enumerate(healthy_months, 1):
                self.write_tables(month)
                self.check_month(month, version)
            batches = self.check_monitor(healthy_months)
            self.check_helpful_edit(len(healthy_months) + 1)
            self.check_harmful_edit(len(healthy_months) + 1)
            self.check_stalled_feed(healthy_months[-1], stalled_month)
        return batches

    def write_spec(self, features):
        self.spec_path.write_text(
            yaml.safe_dump(self.spec | {"features": features}, sort_keys=False)
        )

    def write_tables(self, end, skipped=None):
        for name, settings in self.spec["tables"].items():
            frame = self.scenario.tables[name]
            if "time" in settings:
                frame = frame[pd.to_datetime(frame[settings["time"]]) < end]
            if name != skipped:
                frame.to_parquet(self.directory / settings["path"], index=False)

    def run_round(self, name, flows=FLOWS):
        """Start the first of `flows`, and return their runs once each has triggered the next."""
        known_ids = {run["id"] for runs in self.rounds.values() for run in runs}
        self.api.post(f"deployments/{self.deployments[flows[0]]['id']}/create_flow_run")

        def find_new_run(flow):
            run_filter = {
                "deployment_id": {"any_": [self.deployments[flow]["id"]]},
                "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
            }
            runs = self.api.post("flow_runs/filter", flow_runs=run_filter)
            return next((run for run in runs if run["id"] not in known_ids), None)

        self.rounds[name] = []
        for flow in flows:
            run = wait_until(lambda flow=flow: find_new_run(flow), TIMEOUT_SECONDS, 1)
            self.rounds[name].append(run)
            assert flow == flows[-1] or run["state_type"] == "COMPLETED", run["state"]["message"]
        return self.rounds[name]

    def find_active_entities(self, cutoff):
        start = cutoff - pd.Timedelta(self.spec["population"]["active_within"])
        return set(self.events.loc[(self.times >= start) & (self.times < cutoff), self.entity])

    def check_month(self, month, version):
        training, scoring, monitoring = self.run_round(f"{month:%Y-%m-%d}")
        assert training["state_name"] == "Promoted", training["state"]["message"]
        assert f"cutoff {month:%Y-%m-%d}, version {version}" in scoring["name"]
        assert monitoring["state_name"] == "Completed", monitoring["state"]["message"]

        version_directory = self.directory / "versions" / self.spec["name"] / str(version)
        keys = pd.read_parquet(version_directory / "training_keys.parquet")
        cutoffs = pd.date_range(self.spec["population"]["start"], month - self.horizon, freq="MS")
        assert set(zip(keys[self.entity], pd.to_datetime(keys["as_of"]), strict=True)) == {
            (entity, cutoff) for cutoff in cutoffs for entity in self.find_active_entities(cutoff)
        }
        assert len(cutoffs) > self.cutoff_count
        self.cutoff_count = len(cutoffs)

        [path] = (self.directory / "scores").glob(f"*{month:%Y-%m-%d}*")
        scores = self.scores[month] = pd.read_parquet(path)
        assert sorted(scores[self.entity]) == sorted(self.find_active_entities(month))
        assert set(pd.to_datetime(scores["as_of"])) == {month}
        assert set(scores["model_version"]) == {version}

    def check_monitor(self, months):
        process = run_cli("monitor", self.spec_path, "--json")
        assert process.returncode == 0, process.stderr
        batches = json.loads(process.stdout)["batches"]
        for version, (month, batch) in enumerate(zip(months, batches, strict=True), 1):
            scores = self.scores[month]
            expected_score = None
            if month + self.horizon <= months[-1]:
                events = self.events[(self.times >= month) & (self.times < month + self.horizon)]
                labels = self.scenario.compute_labels(scores[self.entity], events)
                expected_score = pytest.approx(roc_auc_score(labels, scores["proba_1"]))
            assert pd.Timestamp(batch["cutoff"]) == month
            assert (batch["model_version"], batch["row_count"]) == (version, len(scores))
            assert batch["score"] == expected_score
            assert not batch["drift"], (month, batch["drift"])
        return batches

    def check_helpful_edit(self, version):
        self.write_spec(self.spec["features"] | {"added": self.scenario.helpful_block})
        training, scoring, _ = self.run_round("helpful edit")
        assert training["state_name"] == "Promoted", training["state"]["message"]
        assert f"version {version}" in scoring["name"]
        graph = plan(self.spec_path, **self.get_plan_options()).graph
        descendants = {"features added"}
        for step in graph.values():
            if descendants.intersection(step.upstream_names):
                descendants.add(step.name)
        task_runs = self.api.wait_for_task_runs(training, len(graph) + 2)
        computed = {name for name, run in task_runs.items() if run["state_name"] != "Cached"}
        assert "features added" in computed
        assert computed - {"publish", "release"} <= descendants

    def get_plan_options(self):
        return {"preset": self.deployments["training"]["parameters"]["preset"]}

    def check_harmful_edit(self, current_version):
        self.write_spec(self.scenario.harmful_features)
        training, scoring, _ = self.run_round("harmful edit")
        assert training["state_name"] == "Refused", training["state"]["message"]
        assert scoring["state_name"] == "Unchanged"
        assert f"version {current_version}" in scoring["name"]

    def check_stalled_feed(self, last_month, month):
        table = self.spec["population"]["table"]
        score_files = set((self.directory / "scores").iterdir())
        self.write_tables(month, skipped=table)
        [scoring] = self.run_round("stalled feed", ["scoring"])
        assert (scoring["state_type"], scoring["state_name"]) == ("FAILED", "Stale")
        assert f'"{table}"' in scoring["state"]["message"]
        assert (
            f"{self.times[self.times < last_month].max():%Y-%m-%d}" in scoring["state"]["message"]
        )
        assert set((self.directory / "scores").iterdir()) == score_files
