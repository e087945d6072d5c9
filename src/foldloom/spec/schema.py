"""Defines the schema of a spec. Blocks and models define their own settings."""

import re
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from foldloom.spec.base import NameTuple, Settings, as_list, make_validation_error
from foldloom.spec.credentials import reject_literal_credentials
from foldloom.spec.dialect import Dialect
from foldloom.spec.durations import Duration, TimeSpan
from foldloom.spec.gate import Gate
from foldloom.spec.monitor import Monitor
from foldloom.spec.placeholders import PLACEHOLDER_PATTERN
from foldloom.spec.read_options import ReadOptions
from foldloom.spec.scoring import Scoring
from foldloom.spec.search import SearchSpace

ProblemType = Literal["binary", "multiclass", "regression"]
MAX_ENTRIES = 500  # tables, blocks, models or stacks


def _parse_link(raw_value: Any) -> Any:
    if isinstance(raw_value, dict):
        return raw_value
    return {str(name): name for name in as_list(raw_value)}


def _format_boolean(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise make_validation_error(
            f'"{name}" is not a time zone, such as UTC or Europe/Prague.'
        ) from None
    return name


# This table's column -> the other table's column. A name or a list means that the names are equal.
Link = Annotated[dict[str, str], BeforeValidator(_parse_link)]


class Source(ReadOptions):
    """Specifies a table's location and read options. A path or URL alone is also valid."""

    model_config = ConfigDict(hide_input_in_errors=True)

    path: str | None = None
    storage_options: dict[str, Any] = {}
    database: str | None = None
    query: str | None = None
    where: str | None = None

    @property
    def is_url(self) -> bool:
        """Return whether `path` is a URL."""
        return re.match(r"[\w+:-]{2,}://", self.path or "") is not None

    @property
    def needs_fetch(self) -> bool:
        """Return whether the source is copied before it is read: all but plain local paths are."""
        return bool(self.database or self.is_url or PLACEHOLDER_PATTERN.search(self.path or ""))

    @property
    def location(self) -> str:
        """Return a description of the location, with placeholders unsubstituted."""
        return f"a query on {self.database}" if self.database else self.path or ""

    def replace_location(self, other: "Source") -> Self:
        """Return a copy with these read options and the location of `other`."""
        location_fields = ("path", "storage_options", "database", "query")
        return self.replace(**{name: getattr(other, name) for name in location_fields})

    @model_validator(mode="wrap")
    @classmethod
    def _accept_bare_path(cls, raw_value: Any, validate: Any) -> Any:
        raw_value = {"path": raw_value} if isinstance(raw_value, str) else raw_value
        reject_literal_credentials(raw_value)
        return validate(raw_value)

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        if self.path is not None and self.database is not None:
            raise make_validation_error("give a path or a database, not both.", "database")
        if bool(self.database) != bool(self.query):
            key = "database" if self.database else "query"
            raise make_validation_error("database and query go together: give both.", key)
        if self.storage_options and (self.database or not self.needs_fetch):
            raise make_validation_error(
                "storage_options need a path that is a URL.", "storage_options"
            )
        return self


class Table(Source):
    """Specifies a related table: its source, joins, derived columns and time columns."""

    link: Link = {}
    parent: str | None = None
    lookup: dict[str, Link] = {}
    derive: dict[str, str] = {}
    time: str | None = None
    known_at: str | None = None
    delay: Duration | None = None
    static: bool = False


class LabelRule(Settings):
    """Specifies a target computed from the events between each row's cutoff and its horizon."""

    table: str
    where: str | None = None
    value: str | None = None
    stat: Literal["any", "none", "count", "sum", "mean", "min", "max", "distinct"] = "any"
    expression: str | None = None  # of aggregates, in place of `stat` and `value`
    complete_until: str | None = None


def _validate_positive_duration(duration: str) -> str:
    if not TimeSpan.parse(duration).amount:
        raise make_validation_error(f'must be longer than 0, but is "{duration}".')
    return duration


PositiveDuration = Annotated[Duration, AfterValidator(_validate_positive_duration)]


class Population(Settings):
    """Specifies the main rows: at each cutoff of a calendar, the entities active in `table`."""

    table: str
    every: PositiveDuration
    start: str | None = None
    active_within: PositiveDuration | None = None


class Shift(Settings):
    """Specifies additional training rows at earlier cutoffs (cutoff augmentation)."""

    by: Annotated[tuple[Duration, ...], BeforeValidator(as_list), Field(min_length=1)]
    entities: Literal["train", "train+test"] = "train"
    weight: float = Field(1.0, gt=0)
    constant: NameTuple = ()  # columns of the main table that had the same value at earlier cutoffs


class Folds(Settings):
    """Specifies the cross-validation folds."""

    kind: Literal["auto", "stratified", "group", "given", "forward", "shifted"] = "auto"
    count: int | None = Field(None, ge=2, le=100)
    column: NameTuple = ()
    seed: int | None = Field(None, ge=0)
    seeds_tried: int = Field(1, ge=1, le=100)

    @property
    def grouping(self) -> "Folds":
        """Return settings with only the column whose groups must not be split, if any."""
        return Folds(column=() if self.kind == "given" else self.column)


class Holdout(Settings):
    """Specifies rows on which only the final model is scored. A share alone is also valid."""

    share: float | None = Field(None, gt=0, lt=1)
    where: str | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _parse_share_or_condition(cls, raw_value: Any, validate: Any) -> Any:
        holdout = validate(raw_value if isinstance(raw_value, dict | cls) else {"share": raw_value})
        if (holdout.share is None) == (holdout.where is None):
            raise make_validation_error('give either "share" or "where".')
        return holdout


Calibration = Literal["auto", "none", "temperature", "sigmoid", "linear", "isotonic"]


class MemberSelection(Settings):
    """Limits a stack's members by their number and their correlation."""

    keep: int | None = Field(None, ge=1)
    max_correlation: float = Field(0.999, gt=0, le=1)


class Stacking(Settings):
    """Holds the settings of a stack other than those of its model."""

    of: NameTuple = ()  # default: every model that is not a stack
    select: MemberSelection | None = None


class Correction(Settings):
    """Specifies a post-processing correction of a regression ensemble's predictions."""

    kind: Literal["clusters", "threshold"]
    k: int = Field(25, ge=2)
    above: float | None = None
    max_add: float | None = Field(None, gt=0)


def _parse_corrections(raw_value: Any) -> Any:
    return [{"kind": item} if isinstance(item, str) else item for item in as_list(raw_value)]


class Ensemble(Settings):
    """Specifies calibration, stacking, blending and corrections."""

    calibrate: Calibration = "auto"
    stacks: dict[str, dict[str, Any] | None] = Field({}, max_length=MAX_ENTRIES)
    members: NameTuple = ()
    by_family: bool = True
    weights: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}  # fixed; the others are fitted
    correct: Annotated[tuple[Correction, ...], BeforeValidator(_parse_corrections)] = ()
    predict_with: Literal["auto", "folds", "refit"] = "auto"


class _RowKeys(Settings):
    key: NameTuple = Field(min_length=1)
    target: str
    cutoff: str | None = None
    timezone: Annotated[str, AfterValidator(_validate_timezone)] | None = None
    weight: str | None = None
    derive: dict[str, str] = {}


class RowSettings(_RowKeys):
    """Holds the part of a spec that turns input rows into a main table."""

    # See `Dialect`. A spec cannot set these; the migration of an older saved model does.
    utc_calendar: bool = False
    raw_expressions: bool = False
    ties_in_file_order: bool = False
    sql_trends: bool = False

    @property
    def dialect(self) -> Dialect:
        """Return the rules for times and expressions."""
        return Dialect(**{name: getattr(self, name) for name in Dialect.model_fields})


class Spec(_RowKeys):
    """Holds a validated spec. docs/spec.md describes each key."""

    name: str = Field(min_length=1)
    train: Source = Source()
    test: Source | None = None
    population: Population | None = None  # in place of `train` and `test`
    metric: str
    task: ProblemType | None = None
    positive_class: Annotated[str, BeforeValidator(_format_boolean)] | None = None
    horizon: Duration | None = None
    label: LabelRule | None = None
    shift: Shift | None = None
    tables: dict[str, Table] = Field({}, max_length=MAX_ENTRIES)
    features: dict[str, dict[str, Any] | None] | None = Field(
        None, min_length=1, max_length=MAX_ENTRIES
    )
    models: dict[str, dict[str, Any] | None] | None = Field(
        None, min_length=1, max_length=MAX_ENTRIES
    )
    folds: Folds = Folds()
    holdout: Holdout | None = None
    ensemble: Ensemble = Ensemble()
    search: dict[str, SearchSpace] = {}  # by model, for `tune`
    tuned: NameTuple = ()  # models whose settings were chosen on these training rows
    gate: Gate = Gate()
    scoring: Scoring = Scoring()
    monitor: Monitor = Monitor()
    submission: dict[str, str] = {}
    seed: int = Field(0, ge=0, lt=2**30)

    @property
    def has_test_rows(self) -> bool:
        """Return whether a run predicts rows: those of `test`, or those of `population`."""
        return self.test is not None or self.population is not None

    @property
    def entity_columns(self) -> tuple[str, ...]:
        """Return the key without the cutoff column."""
        cutoff = (self.cutoff or "").strip().casefold()
        return tuple(name for name in self.key if name.casefold() != cutoff)

    @property
    def row_settings(self) -> RowSettings:
        """Return the settings that turn input rows into a main table."""
        return RowSettings(**{name: getattr(self, name) for name in _RowKeys.model_fields})

    @property
    def dialect(self) -> Dialect:
        """Return the rules for times and expressions."""
        return Dialect(timezone=self.timezone)
