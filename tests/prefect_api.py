"""A client that reads a Prefect server's records through its REST API."""

import socket
import time

import httpx


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=150, interval_seconds=0.3):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
        time.sleep(interval_seconds)


class PrefectApiClient:
    """A client of the API at `url`. `password` has the form `user:password`."""

    def __init__(self, url, password=None):
        self.url = url
        self.password = password

    def request(self, method, path, body=None):
        auth = tuple(self.password.split(":", 1)) if self.password else None

        def try_request():
            # The URL is plain HTTP. With `verify`, each request would load the CA certificates.
            response = httpx.request(
                method, f"{self.url}/{path}", json=body, auth=auth, timeout=60, verify=False
            )
            # The server responds with 503 while its database is locked.
            return None if response.status_code == 503 else response

        return wait_until(try_request).raise_for_status()

    def post(self, path, **body):
        return self.request("POST", path, body).json()

    def wait_for_deployment(self, name):
        name_filter = {"name": {"any_": [name]}}
        return wait_until(lambda: self.post("deployments/filter", deployments=name_filter))[0]

    def run_deployment_and_wait(self, deployment, **parameters):
        run = self.post(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)
        return self.wait_for_finished_flow_run(run["id"])

    def wait_for_finished_flow_run(self, run_id=None, **filters):
        """Return the first finished flow run that matches `run_id` and `filters`."""
        run_filter = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}, **filters}
        if run_id:
            run_filter["id"] = {"any_": [run_id]}
        return wait_until(
            lambda: self.post("flow_runs/filter", flow_runs=run_filter, sort="START_TIME_ASC")
        )[0]

    def get_latest_flow_run(self):
        run_filter = {"start_time": {"is_null_": False}}  # excludes runs scheduled for later
        return self.post("flow_runs/filter", flow_runs=run_filter, sort="START_TIME_DESC")[0]

    def list_flow_run_records(self, resource, flow_run):
        return self.post(f"{resource}/filter", flow_runs={"id": {"any_": [flow_run["id"]]}})

    def wait_for_log_records(self, flow_run, text):
        """Return the log records that contain `text`. The last batch arrives after the run ends."""
        log_filter = {"flow_run_id": {"any_": [flow_run["id"]]}}

        def find_records():
            records = self.post("logs/filter", logs=log_filter)
            return [record for record in records if text in record["message"]]

        return wait_until(find_records, timeout_seconds=60)

    def wait_for_task_runs(self, flow_run, min_count):
        """Return the task runs by name, once at least `min_count` exist and all have completed."""

        def find_completed_runs():
            runs = self.list_flow_run_records("task_runs", flow_run)
            are_completed = all(run["state_type"] == "COMPLETED" for run in runs)
            return runs if are_completed and len(runs) >= min_count else None

        return {run["name"]: run for run in wait_until(find_completed_runs)}
