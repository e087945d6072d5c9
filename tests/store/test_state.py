"""File permissions of a saved model state."""

import os
import stat

import numpy as np
import pyarrow as pa

from foldloom.store.state import save_state


def test_every_file_has_the_mode_that_the_umask_allows(tmp_path):
    state = {"array": np.ones(3), "table": pa.table({"a": [1]}), "model.bin": b"1", "count": 1}
    previous_umask = os.umask(0o002)
    try:
        save_state(state, tmp_path)
    finally:
        os.umask(previous_umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o664] * 4
