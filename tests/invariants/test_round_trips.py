"""Test that predictions depend on neither the input file format nor the environment."""

import csv
import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import foldloom

pytestmark = pytest.mark.integration

DATE_FORMATS = ["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d", "%d/%m/%Y", "%B %d, %Y"]


def write_in_random_format(frame, stem, generator):
    """Write `frame` to `stem` with a random format and dialect, and return the path."""

    def choose_option(*options):
        return options[generator.integers(len(options))]

    frame = frame[list(generator.permutation(frame.columns))]
    dates = [name for name in ("date", "opened") if name in frame]
    frame = frame.assign(**{name: pd.to_datetime(frame[name]) for name in dates})
    if "customer_id" in frame and stem.name in ("orders", "tickets"):
        frame["customer_id"] = frame["customer_id"].astype(choose_option(int, float, str))
    frame = frame.rename(columns=choose_option(str, str.upper, str.title, lambda name: f" {name} "))
    file_format = choose_option("csv", "csv", "csv.gz", "xlsx", "parts")
    if file_format == "xlsx":
        frame.to_excel(stem.with_suffix(".xlsx"), index=False, startrow=choose_option(0, 2))
    elif file_format == "parts":
        stem.with_suffix(".parts").mkdir()
        for number, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
            frame.iloc[rows].to_parquet(stem.with_suffix(".parts") / f"{number}.parquet")
    else:
        separator, decimal = choose_option((",", "."), (";", ","), ("\t", "."), ("|", ","))
        text = frame.to_csv(
            index=False,
            sep=separator,
            decimal=decimal,
            date_format=choose_option(*DATE_FORMATS),
            na_rep=choose_option("", "\\N", "NULL"),
            lineterminator=choose_option("\n", "\r\n", "\n\n"),
            quoting=choose_option(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        )
        data = (choose_option("", "\ufeff") + choose_option("", "Export\n\n") + text).encode()
        stem.with_suffix(f".{file_format}").write_bytes(
            gzip.compress(data) if "gz" in file_format else data
        )
    return stem.with_suffix(f".{file_format}")


@pytest.mark.parametrize("seed", range(4))
def test_predictions_are_invariant_to_the_file_format(shop, tmp_path, seed):
    del shop.spec["features"]
    shop.spec["models"] = {"lightgbm": {"rounds": 10}}
    shop.tables["orders"].loc[::17, "amount"] = np.nan
    baseline = shop.train()
    expected = baseline.predictions
    model = baseline.model
    generator = np.random.default_rng(seed)
    paths = {
        name: write_in_random_format(rows, tmp_path / name, generator)
        for name, rows in shop.tables.items()
    }
    pd.testing.assert_frame_equal(
        model.predict(paths["test"], {name: paths[name] for name in shop.spec["tables"]}), expected
    )
    shop.spec |= {name: str(paths[name]) for name in ("train", "test")}
    for name, table in shop.spec["tables"].items():
        table["path"] = str(paths[name])
    pd.testing.assert_frame_equal(shop.train().predictions, expected)


def test_outputs_are_invariant_to_hash_seed_time_zone_and_locale(shop, tmp_path, monkeypatch):
    del shop.spec["features"]
    shop.tables["orders"]["date"] = shop.tables["orders"]["date"].astype(str) + " 23:30:00"
    shop.spec["models"] = {"lightgbm": {"rounds": 10}, "linear": {}}
    program = """
import sys
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject
TrainingRun(ResolvedProject.open(sys.argv[1]), RunOptions(out=sys.argv[2])).execute_locally()
"""
    results = []
    for hash_seed, zone, locale in (("1", "UTC", "C.UTF-8"), ("2", "Pacific/Auckland", "C")):
        settings = {"PYTHONHASHSEED": hash_seed, "TZ": zone, "LC_ALL": locale}
        for name, value in (settings | {"FOLDLOOM_HOME": str(tmp_path / f"store {zone}")}).items():
            monkeypatch.setenv(name, value)
        subprocess.run([sys.executable, "-c", program, shop.write(), tmp_path / locale], check=True)
        names = ("predictions.parquet", "oof.parquet", "model/model.json")
        results.append([(tmp_path / locale / name).read_bytes() for name in names])
    assert results[0] == results[1]


def test_text_value_after_100_000_numbers_is_reported(shop):
    orders = shop.tables["orders"].sample(100_001, replace=True, random_state=0, ignore_index=True)
    shop.tables["orders"] = orders.assign(amount=[*orders["amount"][:-1], "unknown"])
    message = r'orders.csv, row 100001: column "amount" has "unknown".*`missing`'
    with pytest.raises(foldloom.Mistake, match=message):
        shop.train()


def test_columns_that_differ_only_in_name_share_no_cache_entry(shop):
    shop.tables["train"]["twin"] = shop.tables["train"]["age"]
    shop.spec["features"] = {name: {"kind": "columns", "columns": name} for name in ("age", "twin")}
    del shop.spec["models"]
    assert list(foldloom.flows.features(shop.write())) == ["customer_id", "age", "twin", "churned"]


def test_module_in_a_model_directory_is_never_imported(shop, monkeypatch):
    shop.train()
    directory = shop.run_output_directory / "model"
    (directory / "planted.py").write_text(f"open({str(directory / 'ran')!r}, 'w')")
    manifest = directory / "model.json"
    manifest.write_text(
        manifest.read_text().replace('"kind": "columns"', '"kind": "planted:Block"')
    )
    monkeypatch.syspath_prepend(directory)
    with pytest.raises(foldloom.Mistake, match="is in a model directory"):
        foldloom.load_model(directory)
    assert not (directory / "ran").exists()
