"""The NumPy baseline of engine_speed.py: sorted arrays, `searchsorted` and prefix sums, one core.

It relies on what foldloom cannot assume: integer links, times in whole seconds, no missing values,
and magnitudes for which one running sum over all entities is accurate enough.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = ["quantity", "sales_value", "retail_disc"]
WINDOW_DAYS = {"30 days": 30, "90 days": 90, "all": None}
_TIME_BITS = 32


def pack_keys(table: pa.Table, link: str, time: str) -> np.ndarray:
    """Return an integer for each row that sorts by `link`, then by `time`."""
    seconds = table[time].to_numpy().astype("M8[s]").view(np.int64)
    return np.asarray((table[link].to_numpy() << _TIME_BITS) + seconds)


def export_with_numpy(rows_path: Path, events_path: Path, link: str, output_path: Path) -> None:
    rows = pq.ParquetFile(rows_path).read(use_threads=False)
    columns = [link, "transaction_timestamp", *COLUMNS]
    events = pq.ParquetFile(events_path).read(columns, use_threads=False)
    keys = pack_keys(events, link, "transaction_timestamp")
    order = np.argsort(keys)
    keys = keys[order]
    cutoffs = pack_keys(rows, link, "cutoff")
    upper = np.searchsorted(keys, cutoffs)
    lower_by_suffix = {
        f" last {window}" if days else "": np.searchsorted(
            keys, cutoffs - days * 86_400 if days else cutoffs >> _TIME_BITS << _TIME_BITS
        )
        for window, days in WINDOW_DAYS.items()
    }
    features = dict(zip(rows.column_names, rows.columns, strict=True))
    for column in COLUMNS:
        values = events[column].to_numpy().astype(float, copy=False)[order]
        sums, squares = (np.append(0, terms.cumsum()) for terms in (values, values * values))
        upper_sums, upper_squares = sums[upper], squares[upper]
        for suffix, lower in lower_by_suffix.items():
            count = upper - lower
            total = upper_sums - sums[lower]
            with np.errstate(divide="ignore", invalid="ignore"):
                mean = total / count
                variance = (upper_squares - squares[lower] - total * mean) / (count - 1)
            std = np.where(count > 1, np.sqrt(np.maximum(variance, 0)), np.nan)
            for name, result in {"count": count, "sum": total, "mean": mean, "std": std}.items():
                features[f"transactions.{name}({column}){suffix}"] = result.astype(np.float32)
    pq.write_table(pa.table(features), output_path, compression="lz4", use_dictionary=False)
