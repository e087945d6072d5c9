# Training, scoring and monitoring of one spec, for a work pool whose workers have foldloom installed.
#
#   prefect work-pool create foldloom --type process
#   FOLDLOOM_SPEC=/absolute/path/spec.yaml prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool foldloom
#
# For a second spec, copy this file and change the three names, also in the triggers.
name: foldloom
pull: [] # the flows are imported from the installed package

definitions:
  work_pool: &work_pool
    name: foldloom
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  - name: training
    entrypoint: foldloom.flows.training.train_flow
    work_pool: *work_pool
    concurrency_limit: 1
    parameters:
      spec: "{{ $FOLDLOOM_SPEC }}" # absolute, because workers run in temporary directories
      release: true
    schedules:
      - {cron: "0 3 * * 1", timezone: UTC}
    triggers:
      - type: event
        expect: [foldloom.model.degraded]
        match:
          foldloom.retrain: "true" # the spec has `monitor: {retrain: true}`
        match_related:
          prefect.resource.role: deployment
          prefect.resource.name: monitoring
        parameters: {cause: degradation}

  - name: scoring
    entrypoint: foldloom.flows.scoring.score_flow
    work_pool: *work_pool
    concurrency_limit: 1
    parameters:
      spec: "{{ $FOLDLOOM_SPEC }}"
      cutoff_from_schedule: false
    triggers:
      - type: event
        expect: [foldloom.model.released]
        match_related:
          prefect.resource.role: deployment
          prefect.resource.name: training
        parameters: {cause: after training}

  - name: monitoring
    entrypoint: foldloom.flows.monitoring.monitor_flow
    work_pool: *work_pool
    concurrency_limit: 1
    parameters:
      spec: "{{ $FOLDLOOM_SPEC }}"
    triggers:
      - type: event
        expect: [foldloom.batch.scored]
        match_related:
          prefect.resource.role: deployment
          prefect.resource.name: scoring
        parameters: {cause: after scoring}
