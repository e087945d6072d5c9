"""The implementation of `foldloom serve`: connect to a server and serve a spec's deployments."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from foldloom.errors import UsageError
from foldloom.flows.deploy.options import ServeOptions
from foldloom.flows.server.connection import (
    bypass_proxy,
    describe_server_error,
    find_server_error,
    require_reachable,
)
from foldloom.flows.server.settings import disable_telemetry, get_configured_api_url
from foldloom.pipeline.run_factory import create_training_run
from foldloom.pipeline.run_options import RunOptions
from foldloom.project.project import ResolvedProject, annotate_spec_errors
from foldloom.store.artifact_store import get_default_store_directory
from foldloom.versions.registration import check_registration

_DEFAULT_PORT = 4200


def serve_spec(options: ServeOptions, print_line: Callable[[str], None] = print) -> None:
    """Serve the deployments that `options` describes until interrupted.

    A server is started unless Prefect is configured for one. `print_line` receives status messages.
    """
    disable_telemetry()  # before Prefect's import; the processes of the runs inherit it
    if os.environ.get("FOLDLOOM_HOME"):  # made absolute for the processes of the runs
        os.environ["FOLDLOOM_HOME"] = str(get_default_store_directory(options.spec_file.parent))
    _validate_options(options)

    from prefect.settings import get_current_settings

    from foldloom.flows.deploy.deployments import serve_deployments
    from foldloom.flows.server.persistent import connect_persistent_server

    with ExitStack() as stack:
        if api_url := get_configured_api_url():
            stack.enter_context(bypass_proxy(api_url))
            require_reachable(api_url)
            if options.port:
                print_line(
                    f"No server is started on port {options.port}: Prefect is set to {api_url}"
                )
            print_line(f"The UI is at {get_current_settings().ui_url}")
        else:
            api_url = stack.enter_context(
                connect_persistent_server(options.port or _DEFAULT_PORT, print_line)
            )
        try:
            serve_deployments(options, print_line)
        except Exception as error:
            if server_error := find_server_error(error):
                raise UsageError(describe_server_error(server_error, api_url)) from error
            raise


def _validate_options(options: ServeOptions) -> None:
    """Raise errors in the options and the spec at startup, instead of in the first run."""
    if options.timezone and not (options.cron or options.score_cron or options.monitor_cron):
        raise UsageError(
            "--timezone is the time zone of a schedule: pass --cron, --score-cron or "
            "--monitor-cron."
        )
    project = ResolvedProject.open(
        options.spec_file, data=options.data_directory, preset=options.preset
    )
    with annotate_spec_errors(project.document):
        run = create_training_run(project, RunOptions(out=options.output_directory, release=True))
        check_registration(run)
