import os
from pathlib import Path

import numba

from spillover.support.storage import digest
from spillover.support.user_code.files import files_read


def test_an_outer_block_sees_what_an_inner_one_reads(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    with files_read() as outer:
        (tmp_path / "a").read_text()
        with files_read() as inner:
            (tmp_path / "b").read_text()
        (tmp_path / "c").read_text()
    assert list(inner.values()) == [digest(b"b")]
    assert list(outer.values()) == [digest(b"a"), digest(b"b"), digest(b"c")]


def test_a_librarys_file_is_not_the_users_by_any_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with files_read() as read:
        Path(os.path.relpath(numba.__file__)).read_bytes()
    assert not read
