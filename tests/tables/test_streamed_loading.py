"""Compare loading a related table in batches with loading it in memory."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from foldloom.dataset.population import build_population_rows
from foldloom.errors import DataError
from foldloom.readers import memory_limits
from foldloom.spec.dialect import DEFAULT_DIALECT
from foldloom.spec.schema import Population, RowSettings, Table
from foldloom.tables import external_sort, related_table
from foldloom.tables.distinct_times import collect_distinct_times
from foldloom.tables.end_of_data import find_complete_until
from foldloom.tables.loader import TableLoader
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.arrow_columns import decode_dictionary

ROW_COUNT = 700
SMALL_BUDGET_GB = "0.000001"  # batches of 100 rows


@pytest.fixture
def events():
    """Return unordered events with ties and nulls, of which one user has half."""
    random = np.random.default_rng(0)
    users = np.where(random.random(ROW_COUNT) < 0.5, 7, random.integers(60, size=ROW_COUNT))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=ROW_COUNT), "D")
    frame = pd.DataFrame(
        {
            "user": pd.array(users, "Int64"),
            "shop": random.choice(["north", "south"], ROW_COUNT),
            "product": random.integers(12, size=ROW_COUNT),
            "at": times + pd.Timedelta(hours=1),
            "amount": random.normal(size=ROW_COUNT).round(2),
            "comment": [f"text {index}" for index in range(ROW_COUNT)],
        }
    )
    frame["recorded_at"] = frame["at"] + pd.to_timedelta(
        (frame.index > 450) * (frame.index % 3), "D"
    )
    frame.loc[::41, "user"] = None
    frame.loc[::53, "at"] = None
    return frame


@pytest.fixture
def load_table(tmp_path):
    """Return a function that loads a frame from files, and returns the table and its notes."""
    counter = itertools.count()

    def load_table(frame, others=None, suffix="parquet", file_count=1, **settings):
        directory = tmp_path / f"table {next(counter)}"
        directory.mkdir()
        files = [tmp_path / f"{index}.{suffix}" for index in range(file_count)]
        for path, rows in zip(files, np.array_split(frame.index, file_count), strict=True):
            getattr(frame.loc[rows], f"to_{suffix}")(path, index=False)
        loader = TableLoader(
            name=settings.pop("name", "events"),
            dialect=settings.pop("dialect", DEFAULT_DIALECT),
            table=Table(**settings),
            has_cutoff=True,
            id_columns=("user", "product"),
            target=None,
        )
        try:
            loaded = loader.load_files(files, others or {}, directory)
        finally:
            assert all(path.is_file() for path in directory.iterdir())
        return RelatedTable.open_directory(loader.name, directory), loaded.notes

    return load_table


@pytest.fixture
def load_both_ways(load_table, monkeypatch):
    """Return a function that asserts that both ways agree, and returns the table or the error."""
    monkeypatch.setattr(external_sort, "MAX_SHARED_DICTIONARY_SIZE", 50)

    def describe_result(budget, *arguments, **settings):
        with monkeypatch.context() as patch:
            patch.setenv("FOLDLOOM_MEMORY_GB", budget)
            try:
                table, notes = load_table(*arguments, **settings)
            except DataError as error:
                return str(error), str(error)
        columns = [decode_dictionary(values) for values in table.read(table.schema.names).columns]
        index = table.layout.link and (table.index.keys.to_pydict(), table.index.offsets.tolist())
        rows = pa.table(columns, table.schema.names).to_pandas().to_csv()
        return table, (table.schema, table.layout, notes, index, rows)

    def load_both_ways(*arguments, **settings):
        _, expected = describe_result("1", *arguments, **settings)
        result, actual = describe_result(SMALL_BUDGET_GB, *arguments, **settings)
        assert actual == expected
        return result

    return load_both_ways


@pytest.fixture
def products(load_table):
    frame = pd.DataFrame({"product": range(10), "kind": list("abcabcabca")})
    return {"products": load_table(frame, name="products")[0]}


@pytest.mark.parametrize(
    "settings",
    [
        {"link": "user", "time": "at", "suffix": "csv", "file_count": 3},
        {"link": ["user", "shop"], "time": "at", "known_at": "recorded_at"},
        {"link": "kind", "time": "at", "delay": "1 day", "where": "recorded_at > '2024-02-01'"},
        {"link": "user", "static": True, "derive": {"twice": "2 * amount"}},
        {"link": "comment"},
        {"link": "user", "time": "at", "dialect": DEFAULT_DIALECT.replace(sql_trends=True)},
        {"link": "user", "time": "at", "where": "amount > 100"},
        {},
    ],
)
def test_batches_give_the_same_table_index_and_notes(load_both_ways, events, products, settings):
    table = load_both_ways(events, products, lookup={"products": "product"}, **settings)
    assert "kind" in table.columns


def test_a_log_in_the_order_of_time_is_grouped_by_entity(load_both_ways, events):
    log = events.dropna().sort_values("at", ignore_index=True)
    table = load_both_ways(log, link="user", time="at")
    assert len(table.index) == log["user"].nunique()


def test_a_lookup_may_be_larger_than_a_batch(load_both_ways, load_table, events):
    frame = pd.DataFrame({"comment": events["comment"][::-2], "length": range(ROW_COUNT // 2)})
    others = {"comments": load_table(frame, name="comments")[0]}
    table = load_both_ways(events, others, lookup={"comments": "comment"})
    assert table.read(["length"])["length"].to_pylist()[-4:] == [None, 1, None, 0]


def test_children_join_each_of_their_parents(load_both_ways, load_table, events):
    orders = events[:400].assign(order=np.arange(400) % 350)
    parents = {"orders": load_table(orders, name="orders", link="user", time="at")[0]}
    items = pd.DataFrame({"order": np.arange(ROW_COUNT) * 7 % 380, "price": range(ROW_COUNT)})
    table = load_both_ways(items, parents, link="order", parent="orders")
    assert table.row_count == len(items.merge(orders, on="order"))


def test_checks_consider_all_batches(load_both_ways, events, products):
    settings = {"link": "user", "time": "at", "lookup": {"products": "product"}}
    events["product"] = 99
    assert 'no row of table "events" matches' in load_both_ways(events, products, **settings)
    events.loc[350, "product"] = 1
    assert load_both_ways(events, products, **settings).row_count == ROW_COUNT
    events["product"] = ["01", *["x"] * (ROW_COUNT - 2), "1"]
    assert 'matches both "01" and "1"' in load_both_ways(events, products, **settings)
    events.loc[ROW_COUNT - 1, "comment"] = "text 3"
    assert 'several rows for comment = "text 3"' in load_both_ways(events, link="comment")


def test_a_time_column_of_text_is_reported_with_its_late_value(load_both_ways, events):
    events["at"] = ["2024-01-01"] * 500 + [f"day {index}" for index in range(200)]
    assert 'it holds "day 0"' in load_both_ways(events, link="user", time="at")


def test_what_cannot_fit_is_refused_with_its_size(load_table, events, products, monkeypatch):
    table, _ = load_table(events, link="user", time="at")
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "0.0000001")
    monkeypatch.setattr(memory_limits, "_MIN_REFUSED_BYTES", 0)
    with pytest.raises(DataError, match=r'10 rows of "products" .* needs about .* `columns`'):
        load_table(events, products, lookup={"products": "product"})
    with pytest.raises(DataError, match=r'700 rows of its parent "orders" needs about'):
        load_table(events, {"orders": table}, link="comment", parent="orders")
    with pytest.raises(DataError, match=r"distinct values of its link\. Their index needs about"):
        load_table(events, link="user", time="at")
    with pytest.raises(DataError, match=r'rows for user = "7"\. Their partition needs about'):
        table.require_entities_fit(np.diff(table.index.offsets))


def test_scans_do_not_depend_on_the_batch_size(load_table, events, monkeypatch):
    def scan_table():
        table, _ = load_table(events, link="user", time="at", known_at="recorded_at")
        times = table.read_distinct_times()
        population = Population(table="events", every="1 week", active_within="5 days")
        settings = RowSettings(key=("user", "cutoff"), target="label", cutoff="cutoff")
        rows = build_population_rows(population, table, settings, times.take(np.arange(5, 80, 7)))
        return times.values.tolist(), find_complete_until(table).values.tolist(), rows

    expected = scan_table()
    monkeypatch.setattr(related_table, "_SCAN_ROW_COUNT", 64)
    assert scan_table() == expected


def test_thinned_times_keep_both_ends_and_long_gaps_in_any_batching():
    random = np.random.default_rng(0)
    times = random.permutation(np.r_[random.uniform(0, 1000, 5000), 1500.5, 9e9, np.nan])
    thinned = collect_distinct_times([times], max_count=200)
    assert len(thinned) <= 200
    assert thinned[[0, -3, -2, -1]].tolist() == np.sort(times)[[0, -4, -3, -2]].tolist()
    np.testing.assert_array_equal(collect_distinct_times(np.array_split(times, 30), 200), thinned)
