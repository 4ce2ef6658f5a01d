"""One tiling as a unified diff of the user's source: the edits of the NPU runner, less its harness."""

import difflib
import io
from collections.abc import Iterator
from pathlib import Path

from tilewright.analytical.errors import InputError
from tilewright.analytical.fixes import FIXES
from tilewright.tuner.exporters.entry import Entry, provenance
from tilewright.tuner.exporters.text import comments
from tilewright.tuner.runners.declarations import guarded, is_declared
from tilewright.tuner.runners.placeholders import values_of
from tilewright.tuner.runners.recipe import Recipe, patch_source, recipe_for

MAX_SOURCE_BYTES = 16 << 20
_CPP_SUFFIXES = (".asc", ".cce", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".inl")


def patch(entry: Entry, source: Path, recipe: Recipe | None = None) -> str:
    """Return the diff, with paths relative to `source`, or to its folder if it is a file.

    Raises `InputError`.

    If the recipe cannot make a fix that the tiling requires, the patched source does not compile until the
    user has declared it. Bytes of the source that are not UTF-8 come back as surrogate escapes.
    """
    recipe = recipe_for(entry.task, [recipe] if recipe else None)
    values = values_of(entry.task, entry.tiling)
    try:
        files = _files(recipe, source)
        old = {name: _read(path) for name, path, _ in files}
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}") from None
    new = {name: patch_source(recipe, name, text, values) for name, text in old.items()}
    for fix in entry.requires:
        if new and not any(is_declared(text, fix) for text in new.values()):
            holder = _holder(recipe, fix)
            new[holder] = guarded(new[holder], fix)
    lines = [line for name, _, shown in files for line in _diff(old[name], new[name], shown)]
    if not lines:
        return ""
    return "".join([*(f"{line}\n" for line in comments(provenance(entry), "#")), *lines])


def _holder(recipe: Recipe, fix: str) -> str:
    """Return the file that gets a fix's guard: the first that holds C++. Raises `InputError`."""
    for name in recipe.files:
        if name.lower().endswith(_CPP_SUFFIXES):
            return name
    raise InputError(
        f"the tiling requires the fix {fix}, and recipe {recipe.name} patches no C++ file that could declare "
        f'it: {FIXES[fix].change}, then add the kernel\'s file to the recipe with `fix = "{fix}"`'
    )


def _files(recipe: Recipe, source: Path) -> list[tuple[str, Path, str]]:
    """Return each file's name in the recipe, its path, and its name in the diff."""
    if source.is_file():
        if len(recipe.files) != 1:
            raise InputError(f"recipe {recipe.name} patches {len(recipe.files)} files; give their folder")
        return [(recipe.files[0], source, source.name)]
    folder = recipe.locate(source)
    return [(name, folder / name, (folder / name).relative_to(source).as_posix()) for name in recipe.files]


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise InputError(f"{path} is over {MAX_SOURCE_BYTES >> 20} MiB, too large for a kernel's source")
    return path.read_bytes().decode(errors="surrogateescape")


def _diff(old: str, new: str, name: str) -> Iterator[str]:
    if not name.isprintable():
        raise InputError(f"a diff cannot name {name!r}; rename it")
    # `patch` ends a name at its first space, unless a tab follows it.
    name += "\t" * (" " in name)
    # Lines end at \n alone, whatever `str.splitlines` thinks of a form feed.
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (old, new))
    for line in difflib.unified_diff(before, after, f"a/{name}", f"b/{name}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
