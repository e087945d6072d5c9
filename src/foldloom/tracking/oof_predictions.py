"""Store a run's out-of-fold predictions in a file that is independent of the artifact store."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.dataset.labels import Labels, Target
from foldloom.store.state import read_parquet
from foldloom.utils.arrays import Array
from foldloom.utils.files import write_atomically


@dataclass(frozen=True)
class OutOfFoldSnapshot:
    """Hold out-of-fold predictions with the keys and labels of their rows."""

    keys: list[pa.ChunkedArray]
    labels: Labels
    values: Array
    jackknife_groups: Array  # for confidence intervals

    def save(self, path: Path) -> None:
        """Write the snapshot atomically to the Parquet file `path`."""
        columns = {f"key {index}": key for index, key in enumerate(self.keys)}
        columns |= {f"value {index}": values for index, values in enumerate(self.values.T)}
        columns |= {
            "label": self.labels.values,
            "weight": self.labels.weights,
            "part": self.jackknife_groups,
        }
        target = self.labels.target.to_json()
        table = pa.table(columns, metadata={"foldloom": json.dumps(target)})
        with write_atomically(path) as temporary_path:
            pq.write_table(table, temporary_path, compression="zstd")

    @classmethod
    def load(cls, path: Path) -> "OutOfFoldSnapshot":
        """Read the snapshot that `save` wrote to `path`."""
        data = read_parquet(path)
        target = Target.from_json(json.loads(data.schema.metadata[b"foldloom"]))
        return cls(
            [data[name] for name in data.column_names if name.startswith("key")],
            Labels.from_values(target, data["label"].to_numpy(), data["weight"].to_numpy()),
            np.column_stack(
                [data[f"value {index}"].to_numpy() for index in range(target.output_count)]
            ),
            data["part"].to_numpy(),
        )
