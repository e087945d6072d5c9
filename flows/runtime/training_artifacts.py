"""Create the artifacts of a training run: scores, recomputed steps, gate decision and report."""

from prefect import get_run_logger

from foldloom.engine.scheduler import StepResults
from foldloom.flows.runtime.artifacts import (
    create_markdown,
    create_page_link,
    create_table,
    format_number,
)
from foldloom.flows.runtime.markdown import escape_markdown
from foldloom.pipeline.registration_result import RegistrationResult
from foldloom.pipeline.result import TrainingResult


def create_training_artifacts(
    result: TrainingResult, step_results: StepResults, registration: RegistrationResult | None
) -> None:
    """Log the scores of `result`, and create the artifacts of its run.

    The flow calls this, not a task, so that a fully cached run has the artifacts too.
    `step_results` includes the gate's steps, and `registration` is None without a release.
    """
    _create_score_tables(result)
    _create_recomputation_table(step_results)
    if result.out is not None:
        create_page_link("report", result.out / "report.html", "The report of this run.")
    if registration is not None:
        description = f"Version {registration.version}: {registration.outcome}."
        create_markdown("gate", format_gate_decision(registration), description)


def format_gate_decision(registration: RegistrationResult) -> str:
    """Return the reason and the figures of `registration` as Markdown."""
    figures: dict[str, object] = {
        "outcome": registration.outcome,
        "version": registration.version,
        "current version before": registration.previous_version,
        "current version after": registration.current_version,
        "metric": registration.metric,
        "out-of-fold score": format_number(registration.score, 5),
        "score of the prior": format_number(registration.prior_score, 5),
        "bound": format_number(registration.bound, 5),
    }
    if comparison := registration.comparison:
        figures |= {
            "rows compared": f"{comparison.row_count:,}",
            "this model on them": format_number(comparison.candidate_score, 5),
            f"version {comparison.version} on them ({comparison.method})": format_number(
                comparison.current_score, 5
            ),
            "difference": f"{comparison.difference:+.3g}",
        }
    lines = [escape_markdown(registration.reason), "", "| figure | value |", "|---|---|"]
    lines += [
        f"| {name} | {escape_markdown(str(value))} |" for name, value in figures.items() if value
    ]
    if registration.setting_changes:
        lines += ["", "Changed settings:", ""]
        lines += [f"- {escape_markdown(change)}" for change in registration.setting_changes]
    return "\n".join(lines)


def _create_score_tables(result: TrainingResult) -> None:
    logger = get_run_logger()
    if result.leaderboard_rows:
        logger.info("%s %.6g out of fold.", result.metric, result.score)
        leaderboard_rows = [
            {
                "model": row["name"],
                result.metric: format_number(row["score"], 6),
                "fold spread": format_number(row["fold_std"], 2),
                "fit seconds": format_number(row["fit_seconds"], 3),
                "remark": row["remark"],
            }
            for row in result.leaderboard_rows
        ]
        description = "Out-of-fold scores, the final prediction first."
        create_table("leaderboard", leaderboard_rows, description)
    if result.holdout:
        logger.info("On the holdout, %s is %s.", result.metric, f"{result.holdout:.5g}")
    weight_rows = [
        {"member": row["name"], "weight": format_number(row["weight"], 3)}
        for row in result.leaderboard_rows
        if row["weight"]
    ]
    if weight_rows:
        create_table("blend-weights", weight_rows, "The members of the blend.")


def _create_recomputation_table(step_results: StepResults) -> None:
    computed = [result for result in step_results.values() if result.cache_miss_reason]
    rows = [
        {
            "step": result.step_name,
            "seconds": f"{result.metadata.seconds:.2f}",
            "why": result.cache_miss_reason,
        }
        for result in computed
    ]
    total_seconds = sum(result.metadata.seconds for result in computed)
    cached_count = len(step_results) - len(computed)
    summary = f"{len(computed)} steps computed in {total_seconds:.1f} s, {cached_count} cached."
    get_run_logger().info("%s", summary)
    create_table(
        "recomputed",
        rows or [{"step": "none", "seconds": "", "why": "everything was cached"}],
        summary,
    )
