"""Define the questions that a draft can ask of an entity's events within the horizon."""

from dataclasses import dataclass

from foldloom.draft.files import TableFile
from foldloom.draft.population.amounts import find_amount_expression
from foldloom.errors import UsageError, make_unknown_name_error

QUESTION_NAMES = ("activity", "churn", "spend", "count")


@dataclass(frozen=True)
class Question:
    """Hold the `target`, `label` and `metric` settings of a question, and a `description`."""

    target: str
    label: dict[str, str]
    metric: str
    description: str


def build_questions(events: TableFile, requested_name: str | None) -> dict[str, Question]:
    """Return the questions that `events` can answer, by name.

    Raises:
        UsageError: If `requested_name` is neither None nor among them.
    """
    if requested_name not in (None, *QUESTION_NAMES):
        raise make_unknown_name_error("question", str(requested_name), QUESTION_NAMES)
    table = {"table": events.name}
    questions = {
        "activity": Question("active", table, "roc_auc", "any event"),
        "churn": Question("churned", table | {"stat": "none"}, "roc_auc", "no event"),
        "count": Question("event_count", table | {"stat": "count"}, "rmse", "the number of events"),
    }
    if amount := find_amount_expression(events):
        label = table | {"stat": "sum", "value": amount}
        questions["spend"] = Question("spend", label, "rmse", f"the sum of {amount}")
    elif requested_name == "spend":
        raise UsageError(
            f'--predict spend: "{events.name}" has no numeric column that is named like an amount '
            'of money. Use --predict count, then write "stat: sum, value: COLUMN" in the label.'
        )
    return questions
