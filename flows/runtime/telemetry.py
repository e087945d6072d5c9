"""Disable Prefect's telemetry on import. Each module that defines a flow imports this first.

Prefect reports its own import and the definition of a flow, so a call inside the flow would be
too late. A deployment imports such a module directly, without going through the Python API.
"""

from foldloom.flows.server.settings import disable_telemetry

disable_telemetry()
