"""AutoGluon's side of the comparison, with the same arguments as foldloom's commands."""

import argparse
import warnings
from pathlib import Path

import pandas as pd
import yaml
from autogluon.tabular import TabularPredictor
from featuretools_table import as_list, build_flat_table, read_table

TIME_LIMIT_SECONDS = 300


def run(spec_file: Path, preset: str, output_path: Path) -> None:
    spec = yaml.safe_load(spec_file.read_text(encoding="utf-8"))
    train, test = (read_table(spec_file.with_name(spec[name])) for name in ("train", "test"))
    key = as_list(spec["key"])
    table = build_flat_table(spec, spec_file.parent, pd.concat([train, test], ignore_index=True))
    table = table.drop(columns=[column for column in key if column != spec.get("cutoff")])
    table = table.astype(dict.fromkeys(table.select_dtypes(["Int64", "Float64"]), float))
    predictor = TabularPredictor(
        spec["target"], eval_metric=spec["metric"], path=output_path / "model"
    )
    predictor.fit(
        table[: len(train)].assign(**{spec["target"]: train[spec["target"]]}),
        presets=f"{preset}_quality",
        time_limit=TIME_LIMIT_SECONDS,
        dynamic_stacking=False,
    )
    rows = table[len(train) :].drop(columns=spec["target"]).reset_index(drop=True)
    predictions = (
        predictor.predict_proba(rows).add_prefix("proba_")
        if predictor.can_predict_proba
        else predictor.predict(rows).rename("prediction")
    )
    pd.concat([test[key], predictions], axis=1).to_parquet(output_path / "predictions.parquet")


def predict(model: Path, rows: Path, output_path: Path) -> None:
    TabularPredictor.load(model).predict(read_table(rows)).to_frame().to_parquet(output_path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["run", "predict"])
    parser.add_argument("subject", type=Path, help="a spec to run, or a model to predict with")
    parser.add_argument("--preset")
    parser.add_argument("--rows", type=Path)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "run":
        run(arguments.subject, arguments.preset, arguments.out)
    else:
        predict(arguments.subject, arguments.rows, arguments.out)
