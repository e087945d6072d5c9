"""A user's block. The saved model holds this file's digest, so the file must not change."""

import numpy as np

from foldloom import Block, Matrix


class AgeGap(Block):
    power: float = 1.0

    def fit(self, rows):
        return {"mean": np.nanmean(rows.numbers("age"))}

    def transform(self, rows, state):
        columns = {
            "age gap": np.abs(rows.numbers("age") - state["mean"]) ** self.power,
            "high rate": rows.numbers("CASE WHEN hits / tries > 1 THEN 1 ELSE 0 END"),
        }
        return Matrix.of(columns, len(rows))
