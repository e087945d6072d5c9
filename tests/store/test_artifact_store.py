"""Test the files that the artifact store creates."""

import os
import stat

from foldloom.store.artifact_store import ArtifactStore


def test_file_modes_follow_the_umask(tmp_path):
    previous_umask = os.umask(0o002)
    try:
        store = ArtifactStore(tmp_path / "store")
        with store.lock_key("step") as scratch_directory:
            path = scratch_directory / "private.bin"
            path.touch(0o600)
            store.write_record("0" * 32, {"private.bin": store.add_file(path)}, {})
            modes = {
                (path.is_dir(), stat.S_IMODE(path.stat().st_mode) & 0o777)
                for path in store.root_directory.rglob("*")
            }
    finally:
        os.umask(previous_umask)
    assert modes == {(True, 0o775), (False, 0o664)}
