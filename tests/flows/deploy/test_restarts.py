"""The server of `foldloom serve`: its password, a proxy, and restarts after SIGKILL."""

import stat

import httpx
import pytest
from prefect_api import find_free_port, wait_until
from prefect_server import SERVER_MODULE, ServeProcess, create_client_from_export_line
from support import assert_processes_exited

from foldloom.flows.server.handle import is_healthy
from foldloom.flows.server.persistent import load_or_create_password

BLOCKING_BLOCK = """
import time
from pathlib import Path
from foldloom import Block, Matrix

class Age(Block):
    def transform(self, rows, state):
        while Path(__file__).with_name("blocked").exists():
            time.sleep(0.1)
        return Matrix.of({"age squared": rows.numbers("age") ** 2}, len(rows))
"""


@pytest.fixture
def blocking_shop(shop):
    """A workspace whose runs block in the step "features age" while the file `blocked` exists."""
    shop.spec["name"] = "Отток v1"
    shop.spec["features"] = {"age": {"kind": "blocking_blocks:Age"}}
    del shop.spec["models"]["trees"]
    shop.write()
    (shop.workspace_directory / "blocking_blocks.py").write_text(BLOCKING_BLOCK)
    (shop.workspace_directory / "blocked").touch()
    return shop


def start_blocked_run(api):
    deployment = api.wait_for_deployment("Отток v1-training")
    flow_run = api.post(f"deployments/{deployment['id']}/create_flow_run")
    wait_until(lambda: read_task_states(api, flow_run).get("features age") == "Running")
    return flow_run


def read_task_states(api, flow_run):
    return {
        run["name"]: run["state_name"] for run in api.list_flow_run_records("task_runs", flow_run)
    }


def assert_crashed(api, flow_run):
    assert api.wait_for_finished_flow_run(flow_run["id"])["state_name"] == "Crashed"
    task_states = read_task_states(api, flow_run)
    assert task_states["features age"] == "Crashed"
    assert set(task_states.values()) <= {"Completed", "Cached", "Crashed"}


def assert_access_is_restricted(api, port):
    assert httpx.post(f"{api.url}/flow_runs/filter").status_code == 401
    for origin, expected_status in {
        "https://other.example": 400,
        f"http://127.0.0.1:{port + 1}": 400,
        f"http://localhost:{port}": 200,
    }.items():
        preflight = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        response = httpx.options(f"{api.url}/flow_runs/filter", headers=preflight)
        assert response.status_code == expected_status
    ui_settings = httpx.get(f"http://127.0.0.1:{port}/ui-settings").json()
    assert (ui_settings["api_url"], ui_settings["auth"]) == (api.url, "BASIC")
    assert "<html" in httpx.get(f"http://127.0.0.1:{port}/v2/").text


@pytest.mark.integration
def test_a_restart_after_sigkill_crashes_the_killed_run_and_runs_the_next(blocking_shop, tmp_path):
    shop = blocking_shop
    port = find_free_port()
    environment = {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "http_proxy": f"http://127.0.0.1:{find_free_port()}",  # a closed port
    }
    with ServeProcess(shop.spec_yaml_path, "--port", port, **environment) as serve_process:
        api = create_client_from_export_line(serve_process.read_output())
        assert api.password not in serve_process.read_output()
        assert_access_is_restricted(api, port)
        killed_with_server = start_blocked_run(api)

    with ServeProcess(shop.spec_yaml_path, "--port", port, **environment) as serve_process:
        assert_crashed(api, killed_with_server)  # with the password from before the restart
        orphaned = start_blocked_run(api)
        descendants = serve_process.process.children(recursive=True)
        serve_process.process.kill()
        assert_processes_exited(descendants)

    (shop.workspace_directory / "blocked").unlink()
    with ServeProcess(shop.spec_yaml_path, "--port", port, **environment) as serve_process:
        assert_crashed(api, orphaned)
        for password, expected in {"": "needs a password", "a:b": "rejected the password"}.items():
            variables = {"PREFECT_API_URL": api.url, "PREFECT_API_AUTH_STRING": password}
            completed = shop.run_cli_command("run", "spec.yaml", **environment, **variables)
            [message] = completed.stderr.splitlines()
            assert completed.returncode == 2, message
            assert expected in message
        assert "Traceback" not in serve_process.read_output()

        [server] = serve_process.find_children(SERVER_MODULE)
        server.kill()
        wait_until(lambda: is_healthy(api.url, 1) and not server.is_running())
        deployment = api.wait_for_deployment("Отток v1-training")
        assert api.run_deployment_and_wait(deployment)["state_name"] == "Promoted"
        assert (
            "Restarting Prefect's server: it was killed by signal 9." in serve_process.read_output()
        )


@pytest.mark.integration
def test_a_configured_password_and_cors_origins_are_used(shop):
    port = find_free_port()
    with ServeProcess(
        shop.write(),
        "--port",
        port,
        PREFECT_SERVER_API_AUTH_STRING="me:secret",
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS="https://other.example",
    ) as serve_process:
        url = f"http://127.0.0.1:{port}/api"
        origin = {"Origin": "https://other.example"}
        response = httpx.post(f"{url}/deployments/count", auth=("me", "secret"), headers=origin)
        assert response.json() >= 2
        assert response.headers["access-control-allow-origin"] == "https://other.example"
        assert "secret" not in serve_process.read_output()


def test_the_generated_password_is_stable_and_private(tmp_path):
    path = tmp_path / "home" / "foldloom" / "password"
    password = load_or_create_password(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o644)
    assert load_or_create_password(path) == password
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert load_or_create_password(path.with_name("other")) != password
