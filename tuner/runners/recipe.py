"""Recipes: how to patch, build, run and check one kernel's source. docs/devices.md has the format."""

import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.analytical.fixes import FIXES
from tilewright.analytical.operator import Task
from tilewright.tuner.runners.declarations import declared, is_declared, without_declarations
from tilewright.tuner.runners.placeholders import fill, names_in, text_of, values_of

_SHIPPED = Path(__file__).with_name("recipes")
# Comments, strings and lists of template parameters.
_LEFT_ALONE = r'//[^\n]*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|\btemplate\s*<[^<>]*>'


def _inside(path: str) -> str:
    parts = PurePosixPath(path)
    if not path or parts.is_absolute() or ".." in parts.parts:
        raise ValueError("must be a relative path that stays inside the source")
    return str(parts)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}") from error
    return text


def _fix_name(name: str) -> str:
    if name not in FIXES:
        raise ValueError(f"must be one of {', '.join(FIXES)}")
    return name


_Text = Annotated[str, BeforeValidator(lambda raw: text_of(raw) if isinstance(raw, int) else raw)]
_Choices = Annotated[list[_Text], BeforeValidator(lambda raw: raw if isinstance(raw, list) else [raw])]
_Path = Annotated[str, AfterValidator(_inside)]
_Command = Annotated[list[_Text], Field(min_length=1)]


class _Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


class Patch(_Table):
    file: _Path
    constants: dict[str, _Text] = {}
    """A new value for every initialised declaration or `#define` of each name."""
    find: Annotated[str, AfterValidator(_pattern)] = ""
    replace: str = ""
    when: dict[str, _Choices] = {}
    optional: bool = False
    """Whether the source may lack what this patch looks for."""
    harness: bool = False
    """Whether it only serves measuring, and so is left out of exports."""
    note: str = ""
    """What someone who pastes only the constants must also change."""
    # Left out of dumps, so that the hash of a recipe does not depend on this field's existence.
    fix: Annotated[str, AfterValidator(_fix_name), Field(exclude=True)] = ""
    """The fix that `find` and `replace` make. The source then declares it; one that does is left alone."""
    sites: Annotated[str, AfterValidator(_pattern), Field(exclude=True)] = ""
    """Each place that needs the fix. If `find` has fewer matches, the source does not declare the fix."""

    @pydantic.model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.constants and not self.find:
            raise ValueError("needs `constants`, or `find` and `replace`")
        if self.fix and (self.harness or self.constants):
            raise ValueError("a `fix` is made by `find` and `replace` alone, and is no `harness`")
        return self


class Check(_Table):
    inputs: dict[str, _Path] = {}
    outputs: dict[str, _Path] = {}
    """Where the program reads and writes the tensors of the operator's numerics, by their names."""
    setup: list[_Command] = []
    verify: list[_Command] = []

    @pydantic.model_validator(mode="after")
    def _has_one_source_of_inputs(self) -> Self:
        if self.outputs and not self.inputs:
            raise ValueError("`outputs` are checked against `inputs`, which are missing")
        return self


class Recipe(_Table):
    name: str
    sample: str = ""
    """Where the kernel's directory lies in a larger checkout."""
    cann: str | dict[str, str] = ""
    """The oldest CANN that builds it, or that for each family of chips."""
    serves: dict[str, _Choices] = {}
    build: list[_Command] = []
    directory: _Path = "."
    run: _Command
    kernel: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]*$")] = ""
    """Part of the name of the kernel to time, for a program that launches several."""
    patch: list[Patch] = []
    check: Check = Check()

    @property
    def files(self) -> list[str]:
        """The names of the files that this recipe patches."""
        return list(dict.fromkeys(each.file for each in self.patch))

    def oldest_cann(self, family: str) -> str:
        """Return the oldest CANN that builds the kernel for a family of chips, or "" if any does."""
        return self.cann if isinstance(self.cann, str) else self.cann.get(family, "")

    def refusal(self, task: Task) -> str | None:
        """Return why this recipe cannot run a task, or None if it can."""
        values = values_of(task)
        name = _unmet(self.serves, values)
        if name is None:
            return None
        allowed = " or ".join(self.serves[name])
        return f"recipe {self.name} is for {name} {allowed}, not {values.get(name, 'none')}"

    def patches(self, values: Mapping[str, str], *, harness: bool = False) -> list[Patch]:
        """Return the patches that apply, given the placeholders' values. Raises `InputError`."""
        # A misspelt condition would never hold, and the patch would be left out in silence.
        if unknown := [name for each in self.patch for name in each.when if name not in values]:
            raise InputError(f"recipe {self.name}: `when` has no {unknown[0]}; allowed: {', '.join(values)}")
        return [
            each for each in self.patch if not _unmet(each.when, values) and (harness or not each.harness)
        ]

    def constants(self, values: Mapping[str, str]) -> dict[str, str]:
        """Return the kernel's own names for its constants with their values, in the recipe's order."""
        given = (pair for each in self.patches(values) for pair in each.constants.items())
        return {name: fill(template, values) for name, template in given}

    def locate(self, source: Path) -> Path:
        """Return the kernel's directory, which is `source` or the place of `sample` below it."""
        parts = PurePosixPath(self.sample).parts
        for directory in (source.joinpath(*parts[start:]) for start in range(len(parts), -1, -1)):
            if all(os.path.isfile(directory / name) for name in self.files):  # noqa: PTH113 - never raises
                return directory
        raise InputError(f"{source} lacks {', '.join(self.files)}, which recipe {self.name} patches")


def _unmet(conditions: Mapping[str, list[str]], values: Mapping[str, str]) -> str | None:
    return next((name for name, allowed in conditions.items() if values.get(name) not in allowed), None)


@cache
def shipped_recipes() -> tuple[Recipe, ...]:
    return tuple(_read(path) for path in sorted(_SHIPPED.glob("*.toml")))


def load_recipe(name: str) -> Recipe:
    """Return a shipped recipe by its name, or the user's by its path. Raises `InputError`."""
    return next((each for each in shipped_recipes() if each.name == name.lower()), None) or _read(Path(name))


def recipe_for(task: Task, recipes: Iterable[Recipe] | None = None) -> Recipe:
    """Return the first recipe that serves a task, by default of the shipped ones. Raises `InputError`."""
    refusals = []
    for each in shipped_recipes() if recipes is None else recipes:
        if (refusal := each.refusal(task)) is None:
            return each
        refusals.append(refusal)
    raise InputError(f"{'; '.join(refusals)}; change the problem, or give another kernel's --recipe")


def recipes_of(source: Path) -> list[Recipe]:
    """Return the shipped recipes whose sample is in a directory. Raises `InputError` if there is none."""
    found = []
    for each in shipped_recipes():
        with suppress(InputError):
            each.locate(source)
            found.append(each)
    if not found:
        samples = " or ".join(PurePosixPath(each.sample).name for each in shipped_recipes())
        raise InputError(
            f"--source {source} is no directory with {samples}; give another kernel its --recipe"
        )
    return found


def _read(path: Path) -> Recipe:
    try:
        return Recipe.model_validate({"name": path.stem, **tomllib.loads(path.read_text("utf-8-sig"))})
    except OSError as error:
        names = ", ".join(each.stem for each in sorted(_SHIPPED.glob("*.toml")))
        raise InputError(
            f"cannot read recipe {quote(str(path))}: {error.strerror}; give a TOML file or one of {names}"
        ) from error
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        raise InputError(f"recipe {path}: {place}: {first['msg'].removeprefix('Value error, ')}") from error
    except ValueError as error:
        raise InputError(f"recipe {path} is not TOML in UTF-8: {error}") from error


def patch_source(
    recipe: Recipe, file: str, text: str, values: Mapping[str, str], *, harness: bool = False
) -> str:
    """Return a patched file's text, set to the values of a run. Raises `InputError` if it does not fit."""
    return _edit_lines(
        text,
        [
            partial(_apply, recipe, each, values)
            for each in recipe.patches(values, harness=harness)
            if each.file == file
        ],
    )


def without_constants(recipe: Recipe, file: str, text: str) -> str:
    """Return a patched file's text in a form that pasting or applying an export does not change.

    The values that every run sets are zero, every fix is made, and none is declared.
    """
    patches = [each for each in recipe.patch if each.file == file]
    for name in (name for each in patches if not each.when for name in each.constants):
        text = _set_constant(text, name, "0")[0]
    fixes = [each for each in patches if each.fix and not names_in(each.replace)]
    edits = [partial(_apply, recipe, each.model_copy(update={"optional": True}), {}) for each in fixes]
    return _edit_lines(text, [*edits, without_declarations])


def _edit_lines(text: str, edits: Iterable[Callable[[str], str]]) -> str:
    """Return the text after the edits, which see plain newlines even in a file saved on Windows."""
    crlf = 0 < text.count("\r\n") == text.count("\n")
    text = text.replace("\r\n", "\n") if crlf else text
    for edit in edits:
        text = edit(text)
    return text.replace("\n", "\r\n") if crlf else text


def _apply(recipe: Recipe, patch: Patch, values: Mapping[str, str], text: str) -> str:
    for name, template in patch.constants.items():
        text, found = _set_constant(text, name, fill(template, values))
        if not (found or patch.optional):
            raise InputError(f"{patch.file} declares no {name}, which recipe {recipe.name} sets")
    if not patch.find or (patch.fix and is_declared(text, patch.fix)):
        return text
    replacement = fill(patch.replace, {k: v.replace("\\", r"\\") for k, v in values.items()})
    sites = len(re.findall(patch.sites, re.sub(_LEFT_ALONE, "", text), re.MULTILINE)) if patch.sites else 0
    try:
        text, found = re.subn(patch.find, replacement, text, flags=re.MULTILINE)
    except (re.error, IndexError) as error:
        raise InputError(f"recipe {recipe.name}: replace {quote(patch.replace)}: {error}") from error
    if not (found or patch.optional):
        raise InputError(
            f"{patch.file} has nothing like {quote(patch.find)}, which recipe {recipe.name} edits"
        )
    return declared(text, patch.fix) if patch.fix and found >= max(sites, 1) else text


def _set_constant(text: str, name: str, value: str) -> tuple[str, int]:
    """Return the text with a constant set, and the count. Parameters, assignments and comments stay."""
    name = re.escape(name)
    words = r"(?:^|(?<=[;{}/]))[ \t]*(?:(?!else\b|template\b)[\w:]+[ \t]+)+"
    declaration = rf"({words}{name}\s*=(?!=)\s*)[^;{{}}]+(?=;)"
    macro = rf"(^[ \t]*#[ \t]*define[ \t]+{name}[ \t]+)\S.*?(?=[ \t]*(?://|/\*|$))"
    found = 0

    def rewrite(match: re.Match[str]) -> str:
        nonlocal found
        start = match[1] or match[2]
        # Outside brackets, a comma starts another declarator and a bracket ends a list of parameters.
        bare = re.sub(r"\(.*\)|<.*>", "", match[0], flags=re.DOTALL)
        if not start or (match[1] and re.search("[,)]", bare)):
            return match[0]
        found += 1
        return start + value

    return re.sub(f"{_LEFT_ALONE}|{declaration}|{macro}", rewrite, text, flags=re.MULTILINE), found
