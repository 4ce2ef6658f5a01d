"""Merging an export into a bank's folder, which may hold the user's own entries and be in use."""

import fcntl
import json
import os
import shutil
import stat
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.tuner.bank.format import FILE_NAME, PATH_VARIABLE, key_bytes, key_hash, line

Document = Mapping[str, Any]

MAX_FILE_BYTES = 256 << 20
_MEMBERS = {"id": int, "op": str, "version": int, "info_dict": dict, "knowledge": dict}


class _Line(NamedTuple):
    text: str
    key: bytes
    knowledge: Document


def merge(folder: Path, report: Document) -> dict[str, Any]:
    """Add an export's `entries` to a folder, and remove its `retired` ones. Raises `InputError`.

    It returns the `entries` that were written, those `left_out` or `removed`, and how many others were
    `kept`. An entry takes the place only of a tiling that it `replaces`. All files are read before any is
    written, and each is replaced in one step.
    """
    entries, retired = report["entries"], report["retired"]
    names = sorted({each["file"] for each in (*entries, *retired)})
    if strange := [name for name in names if not FILE_NAME.fullmatch(name)]:
        raise InputError(f"{quote(strange[0])} is no file of a knowledge bank")
    merged: dict[str, Any] = {"entries": [], "left_out": list(report["left_out"]), "removed": [], "kept": 0}
    try:
        if not entries and not folder.is_dir():
            return merged
        with _locked(folder):
            for name, before in {name: _read(folder / name) for name in names}.items():
                lines = _without(before, [each for each in retired if each["file"] == name], merged)
                lines = _with(lines, [each for each in entries if each["file"] == name], merged)
                merged["kept"] += len(lines)
                if lines != before or any(each["file"] == name for each in merged["entries"]):
                    _replace(folder / name, "".join(f"{each.text}\n" for each in lines))
    except OSError as error:
        raise InputError(f"cannot write a bank in {quote(str(folder))}: {error.strerror}") from None
    merged["kept"] -= len(merged["entries"])
    return merged


def hidden_by(folder: Path, names: Sequence[str]) -> list[Path]:
    """Return the files that CANN reads on this host now, and would not read if `folder` were its bank."""
    if given := os.environ.get(PATH_VARIABLE):
        roots = [Path(given)]
    elif cache := os.environ.get("ASCEND_CACHE_PATH"):
        roots = [Path(cache, "aoe_data")]
    else:
        roots = [Path.home() / "Ascend" / each / "data/aoe/custom/op" for each in ("cann", "latest")]
    found = []
    for path in (root / name for root in roots if root.resolve() != folder.resolve() for name in names):
        with suppress(OSError):
            found += [path] if path.stat().st_size else []
    return found


def _as_line(record: Document, text: str | None = None) -> _Line:
    return _Line(text or line(record), key_bytes(record["info_dict"]), record["knowledge"])


def _without(lines: list[_Line], retired: Sequence[Document], merged: dict[str, Any]) -> list[_Line]:
    def identity(each: _Line) -> tuple[bytes, str]:
        return each.key, json.dumps(each.knowledge, sort_keys=True)

    unwanted = {identity(_as_line(each["record"])): each for each in retired}
    merged["removed"] += [unwanted[each] for each in dict.fromkeys(map(identity, lines)) if each in unwanted]
    return [each for each in lines if identity(each) not in unwanted]


def _with(lines: list[_Line], entries: Sequence[Document], merged: dict[str, Any]) -> list[_Line]:
    # The loader keeps one line for each hash, and it is chance which.
    by_hash: dict[object, list[_Line]] = {}
    for each in lines:
        by_hash.setdefault(key_hash(each.key) if each.key else each.text, []).append(each)
    for entry in entries:
        new = _as_line(entry["record"])
        ours, there = [new.knowledge, *entry["replaces"]], by_hash.setdefault(key_hash(new.key), [])
        if all(each.key == new.key and each.knowledge in ours for each in there):
            there[:] = [new]
            merged["entries"].append(entry)
        else:
            reason = (
                f"the folder has an entry with id {key_hash(new.key)} that is not from this store, and the "
                "two were never compared; delete that line to use ours"
            )
            merged["left_out"].append({"status": "no-tiling", "reason": reason, "problem": entry["problem"]})
    return [each for group in by_hash.values() for each in group]


def _read(path: Path) -> list[_Line]:
    """Return a file's entries. Blank lines are dropped, since each one would stop a thread of the loader."""
    if not path.exists():
        return []
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is no knowledge bank: it is not a file of up to {MAX_FILE_BYTES >> 20} MiB")
    try:
        texts = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8, so CANN cannot read it; save it so, or move it away"
        ) from None
    lines = []
    for number, text in enumerate(texts, 1):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
            is_entry = all(isinstance(record[name], kind) for name, kind in _MEMBERS.items())
        except (ValueError, KeyError, TypeError, RecursionError):
            is_entry = False
        if not is_entry:
            raise InputError(
                f"{path}, line {number}: CANN needs a JSON object on each line, with {', '.join(_MEMBERS)}; "
                "mend or delete that line. Nothing was changed"
            )
        try:
            lines.append(_as_line(record, text))
        except (KeyError, OverflowError, struct.error):
            # Another release of CANN may have other fields in its keys.
            lines.append(_Line(text, b"", record["knowledge"]))
    return lines


def _replace(path: Path, text: str) -> None:
    """Replace a file in one step. CANN opens it for writing, so it keeps its owner and stays writable."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            old = path.stat()
            draft.chmod(stat.S_IMODE(old.st_mode) | stat.S_IWUSR)
            for owner in ({"group": old.st_gid}, {"user": old.st_uid}):
                with suppress(PermissionError):
                    shutil.chown(draft, **owner)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make exports into one folder take turns, so that none loses another's entries."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # NFS locks only what is open for writing, which a folder cannot be.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
