"""Older Ascend hosts have a SQLite that lacks `RETURNING`."""


def test_an_old_sqlite_is_refused_with_a_remedy_before_the_store_is_made(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DATABASE_URL", f"sqlite:///{tmp_path}/new/store.db")
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 31, 1))
    run = cli("tune", "64x512x512")
    assert run.status != 0 and not (tmp_path / "new").exists()
    assert all(words in run.err for words in ("SQLite 3.35 or later", "has 3.31.1", "conda", "PostgreSQL"))
