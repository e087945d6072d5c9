"""Checks that default folds separate what the test rows do not share with the training rows."""

import numpy as np
import pandas as pd
import pytest
from support import Workspace

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.splitters import Split
from foldloom.pipeline.graphs.features import FeatureGraph
from foldloom.tables.main_table import MainTable

pytestmark = pytest.mark.integration

VISITS_PER_PATIENT = 8
LABS = {"labs": {"path": "labs.csv", "link": "patient_id"}}


def make_visits(patients, first_id=0, seed=0):
    """Return visits. Each patient has one random label, predictable only by memorisation."""
    random = np.random.default_rng(seed)
    patient = np.repeat(patients, VISITS_PER_PATIENT)
    traits = np.random.default_rng(99).random((2000, 2))
    return pd.DataFrame(
        {
            "id": first_id + np.arange(len(patient)),
            "patient_id": patient,
            "height": traits[patient, 0].round(6),
            "noise": random.normal(size=len(patient)),
            "y": (traits[patient, 1] < 0.5).astype(int),
        }
    )


def make_days(first_day, day_count, seed=0):
    """Return ten rows for each day. Each day has one random label."""
    random = np.random.default_rng(seed)
    day = np.repeat(first_day + np.arange(day_count), 10)
    label = np.repeat(random.integers(2, size=day_count), 10)
    rows = pd.DataFrame({"when": day, "noise": random.normal(size=len(day)), "y": label})
    return rows.sample(frac=1, random_state=seed).assign(id=10 * first_day + np.arange(len(day)))


def make_workspace(directory, train, test=None, **settings):
    spec = {"name": "folds", "train": "train.csv", "key": "id", "target": "y", "metric": "roc_auc"}
    spec |= {"models": {"lightgbm": {"rounds": 60, "learning_rate": 0.3}}, "folds": {"count": 4}}
    tables = {"train": train, "labs": pd.DataFrame({"patient_id": range(2000), "value": 1})}
    if test is not None:
        spec["test"] = "test.csv"
        tables["test"] = test.drop(columns="y")
    return Workspace(directory, spec | settings, tables)


def get_strategy(workspace):
    return FeatureGraph(workspace.write_and_open_project()).fold_strategy


def get_grouped_columns(workspace):
    return [grouping.columns for grouping in get_strategy(workspace).groupings]


def read_folds(workspace):
    """Return the training rows, and the training and validation rows of each fold."""
    workspace.train(until="folds")
    rows = MainTable.open(
        workspace.get_step_file_path("label rows", "rows.parquet")
    ).table.to_pandas()
    names = [
        name
        for name in workspace.last_step_results["folds"].artifact.files
        if name.startswith(("fold", "inner"))
    ]
    splits = [Split.open(workspace.get_step_file_path("folds", name)) for name in names]
    return rows, [(rows.iloc[split.train], rows.iloc[split.validation]) for split in splits]


def test_new_test_entities_give_a_chance_score(tmp_path):
    train = make_visits(np.arange(300))
    test = make_visits(np.arange(300, 400), 10_000)
    workspace = make_workspace(tmp_path, train, test)
    result = workspace.train()
    assert abs(result.score - 0.5) < 0.1
    assert any(note.startswith("Folds keep rows with the same") for note in result.notes)


def test_stratified_folds_leak_repeated_entities(tmp_path):
    train = make_visits(np.arange(300))
    test = make_visits(np.arange(300, 400), 10_000)
    workspace = make_workspace(tmp_path, train, test)
    workspace.spec["folds"]["kind"] = "stratified"
    assert workspace.train().score > 0.95


def test_a_later_test_period_gives_a_chance_score_and_a_refit(tmp_path):
    workspace = make_workspace(tmp_path, make_days(0, 300), make_days(300, 50, seed=1))
    result = workspace.train()
    assert abs(result.score - 0.5) < 0.1
    assert 'Folds go forward along "when", because the test rows are later.' in result.notes
    assert "fit lightgbm, all rows" in result.computed


@pytest.mark.parametrize("entity_column", ["patient_id", "height"])
def test_entity_is_detected_by_id_or_by_attributes(tmp_path, entity_column):
    columns = ["id", entity_column, "noise", "y"]
    train = make_visits(np.arange(100))
    test = make_visits(np.arange(100, 130), 10_000)
    _, folds = read_folds(make_workspace(tmp_path, train[columns], test[columns]))
    for training, validation in folds:
        assert not set(training[entity_column]) & set(validation[entity_column])


def test_entities_that_the_test_rows_share_are_not_grouped(tmp_path):
    train = make_visits(np.arange(100))
    test = make_visits(np.arange(10, 110), 10_000, seed=1)
    strategy = get_strategy(make_workspace(tmp_path, train, test, tables=LABS))
    assert (strategy.groupings, strategy.time_column, strategy.needs_refit) == ((), None, False)


def test_half_of_the_entities_are_grouped_where_half_of_the_test_rows_are_new(tmp_path):
    train = make_visits(np.arange(200))
    test = make_visits(np.arange(150, 250), 10_000, seed=1)
    _, folds = read_folds(make_workspace(tmp_path, train, test))
    shares = [
        validation.patient_id.isin(training.patient_id).mean() for training, validation in folds
    ]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.05)


def test_without_a_test_table_only_linked_entities_are_grouped(tmp_path):
    train = make_visits(np.arange(100))
    assert get_grouped_columns(make_workspace(tmp_path, train)) == []
    assert get_grouped_columns(make_workspace(tmp_path, train, tables=LABS)) == [("patient_id",)]


def test_fewer_new_sites_than_folds_are_still_separated(tmp_path):
    train = make_visits(np.arange(30))
    test = make_visits(np.arange(30), 10_000, seed=1)
    train["site"] = train.id % 3
    test["site"] = test.id % 2 - 2
    workspace = make_workspace(tmp_path, train, test)
    _, folds = read_folds(workspace)
    assert len(folds) == 5
    for training, validation in folds:
        assert len(validation) > 0
        assert not set(training.site) & set(validation.site)
    assert get_strategy(workspace).needs_refit


@pytest.mark.parametrize("has_test", [False, True])
def test_duplicated_rows_stay_in_one_fold(tmp_path, has_test):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(10, size=(600, 6)), columns=list("abcdef"))
    rows = rows.assign(y=random.integers(2, size=600), c=rows.c.where(rows.c > 2))
    train = pd.concat([rows[:500], rows[:200]]).assign(id=range(700))
    test = rows[500:].assign(id=range(700, 800)) if has_test else None
    _, folds = read_folds(make_workspace(tmp_path, train, test))
    for training, validation in folds:
        assert training.merge(validation, on=list("abcdef")).empty


def test_rows_that_are_equal_by_chance_are_not_duplicates(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).integers(6, size=(900, 4)), columns=list("abcy"))
    assert get_grouped_columns(make_workspace(tmp_path, rows.assign(id=range(900)))) == []


@pytest.mark.parametrize(
    "format_time",
    [
        lambda day: pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D"),
        lambda day: (pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")).dt.strftime("%Y%m%d"),
        lambda day: 1_700_000_000 + 86_400 * day + np.arange(len(day)),
        lambda day: "2023-W" + (day // 7).astype(str),
        lambda day: 2018 + day // 40,
    ],
)
def test_later_test_period_is_detected_in_any_time_format(tmp_path, format_time):
    train = make_days(0, 160)
    test = make_days(160, 30)
    train["when"] = format_time(train.when)
    test["when"] = format_time(test.when)
    assert get_strategy(make_workspace(tmp_path, train, test)).time_column == "when"


def test_a_row_counter_is_not_a_time(tmp_path):
    train = make_visits(np.arange(50))
    test = make_visits(np.arange(50), 400, seed=1)
    train["row"] = train.id
    test["row"] = test.id
    assert get_strategy(make_workspace(tmp_path, train, test)).time_column is None


def test_forward_folds_separate_entities_that_are_new_in_the_test_rows(tmp_path):
    train = make_visits(np.arange(80))
    test = make_visits(np.arange(80, 100), 10_000)
    train["week"] = train.id % VISITS_PER_PATIENT
    test["week"] = 9
    _, folds = read_folds(make_workspace(tmp_path, train, test, cutoff="week", tables=LABS))
    for training, validation in folds:
        assert training.week.max() < validation.week.min()
        assert not set(training.patient_id) & set(validation.patient_id)


def test_holdout_and_cross_fitting_do_not_split_detected_groups(tmp_path):
    workspace = make_workspace(tmp_path, make_visits(np.arange(100)), tables=LABS, holdout=0.2)
    rows, _ = read_folds(workspace)
    holdout = MainTable.open(
        workspace.get_step_file_path("label rows", "holdout rows.parquet")
    ).table.to_pandas()
    assert len(rows) + len(holdout) == 100 * VISITS_PER_PATIENT
    assert not set(rows.patient_id) & set(holdout.patient_id)
    entities = Labels.open(workspace.get_step_file_path("label rows", "labels.parquet")).entity
    assert (pd.Series(entities).groupby(rows.patient_id).nunique() == 1).all()
