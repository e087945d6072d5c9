"""One flat table from a minimal spec, by Featuretools' deep feature synthesis."""

from pathlib import Path
from typing import Any

import pandas as pd

STATISTICS = ["count", "sum", "mean", "max", "min", "std", "num_unique", "last"]
COMMON_VALUE_COUNT = 60
MAX_CATEGORY_COUNT = 500
WINDOWS = ["30 days", "90 days"]


def as_list(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def read_table(file: Path) -> pd.DataFrame:
    rows = pd.read_parquet(file) if file.suffix == ".parquet" else pd.read_csv(file)
    # Neither peer takes pandas' nullable types everywhere.
    for name, column in rows.items():
        if isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
            rows[name] = column.astype(object).where(column.notna(), None)
        elif isinstance(column.dtype, pd.Int64Dtype | pd.Float64Dtype):
            rows[name] = column.astype(float if column.hasnans else column.dtype.numpy_dtype)
    return rows


def build_flat_table(spec: dict[str, Any], directory: Path, rows: pd.DataFrame) -> pd.DataFrame:
    tables = spec.get("tables", {})
    parts = [rows]
    for name, table in tables.items():
        if "link" not in table:
            continue
        child = read_table(directory / table["path"])
        for other, column in table.get("lookup", {}).items():
            child = child.merge(
                read_table(directory / tables[other]["path"]), on=column, how="left"
            )
        link = table["link"]
        link = link if isinstance(link, dict) else {column: column for column in as_list(link)}
        child = child.rename(columns=link)
        on = list(link.values())
        if "time" in table or child.duplicated(on).any():
            parts += compute_aggregates(
                rows, name, child, on[0], table.get("time"), spec.get("cutoff")
            )
        else:
            parts.append(rows[on].merge(child, how="left").drop(columns=on).add_prefix(f"{name}."))
    for block in spec.get("features", {}).values():
        if block["kind"] == "sequence":
            order = read_table(directory / tables[block["order_table"]]["path"])[spec["key"]]
            file_index = rows[spec["key"]].map(pd.Series(order.index, order))
            by_group = file_index.groupby(rows[block["group"]])
            ranks = {"position": by_group.rank(), "relative position": by_group.rank(pct=True)}
            parts.append(pd.DataFrame(ranks))
    return pd.concat(parts, axis=1)


def compute_aggregates(
    rows: pd.DataFrame, name: str, child: pd.DataFrame, link: str, time: str | None, cutoff: Any
) -> list[pd.DataFrame]:
    import featuretools as ft

    child = child[child[link].isin(rows[link])]
    texts = [column for column in child.select_dtypes(object) if column != link]
    ids = [column for column in child if column.endswith("_id") and column != link]
    numbers = [column for column in child.select_dtypes("number") if column not in (link, *ids)]
    types = dict.fromkeys(texts + ids, "Categorical") | dict.fromkeys(numbers, "Double")
    types[link] = "Categorical"
    entities = ft.EntitySet()
    entities.add_dataframe(child, name, "row", types, make_index=True, time_index=time)
    entities.add_dataframe(rows[[link]].drop_duplicates(), "main", link, {link: "Categorical"})
    entities.add_relationship("main", link, name, link)
    common = {
        column: list(child[column].value_counts().index[:COMMON_VALUE_COUNT])
        for column in texts
        if child[column].nunique() <= MAX_CATEGORY_COUNT
    }
    entities.add_interesting_values(dataframe_name=name, values=common)
    is_dated = time is not None and time not in numbers
    features = ft.dfs(
        entityset=entities,
        target_dataframe_name="main",
        agg_primitives=[*STATISTICS, "time_since_last"] if is_dated else STATISTICS,
        where_primitives=["count", "sum"] if len(numbers) == 1 else ["count"],
        trans_primitives=[],
        max_depth=1,
        features_only=True,
    )
    if time is None:
        matrix = ft.calculate_feature_matrix(features, entities)
        return [matrix.reindex(rows[link]).reset_index(drop=True)]
    times = rows[cutoff].astype(float) if cutoff in rows else pd.Timestamp(cutoff)
    cutoffs = rows[[link]].assign(time=times)
    entities.add_last_time_indexes()
    return [
        ft.calculate_feature_matrix(
            features, entities, cutoffs, training_window=window, include_cutoff_time=False
        )
        .reset_index(drop=True)
        .add_suffix(f" last {window}" if window else "")
        for window in ([None, *WINDOWS] if is_dated else [None])
    ]
