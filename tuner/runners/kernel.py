"""A user's kernel: its source as it was when the runner opened, and the recipe that drives it."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners.declarations import is_declared, macro
from tilewright.tuner.runners.placeholders import fill, names_in, values_of
from tilewright.tuner.runners.recipe import Recipe, patch_source, without_constants
from tilewright.tuner.runners.source import SourceFile, identity, read_source


class Kernel:
    def __init__(self, recipe: Recipe, source: Path, mode: str, device: int) -> None:
        """Read the source. Raises `InputError` if it is not the one that the recipe describes."""
        self.recipe, self._mode, self._device = recipe, mode, device
        self._missing: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        self._files = read_source(recipe.locate(source))
        if hidden := [name for name in recipe.files if name not in self._files]:
            raise InputError(
                f"recipe {recipe.name} patches {hidden[0]}, which is hidden or a build's product"
            )
        # Every run overwrites the constants, so pasting a winner into the source makes no new kernel.
        bare = {name: without_constants(recipe, name, self._text(name)) for name in recipe.files}
        steps = recipe.model_dump_json(exclude={"name": True, "patch": {"__all__": {"note"}}})
        self.identity = identity(self._with(bare), [steps.encode()])

    def _text(self, name: str) -> str:
        return self._files[name].content.decode(errors="surrogateescape")

    def _with(self, texts: dict[str, str]) -> dict[str, SourceFile]:
        return self._files | {
            name: self._files[name]._replace(content=text.encode(errors="surrogateescape"))
            for name, text in texts.items()
        }

    def _patched(self, task: Task, tiling: Tiling | None) -> dict[str, str]:
        values = values_of(task, tiling, self._device, self._mode)
        return {
            name: patch_source(self.recipe, name, self._text(name), values, harness=True)
            for name in self.recipe.files
        }

    def commands(self, templates: Iterable[list[str]], task: Task, tiling: Tiling | None) -> list[list[str]]:
        values = values_of(task, tiling, self._device, self._mode)
        return [[fill(word, values) for word in template] for template in templates]

    def passed_fields(self, task: Task) -> list[str]:
        """Return the placeholders that reach the kernel: by a patch, its build or its command line."""
        recipe = self.recipe
        patches = recipe.patches(values_of(task, None, self._device, self._mode), harness=True)
        texts = [text for each in patches for text in (*each.constants.values(), each.replace)]
        texts += (word for command in (*recipe.build, recipe.run) for word in command)
        return names_in(" ".join(texts))

    def missing_fixes(self, task: Task, tiling: Tiling) -> list[str]:
        """Return the required fixes that neither the patched files nor the build commands declare."""
        if not (required := task.problem.requires(tiling)):
            return []
        # A search asks about thousands of tilings, and patching the source for each would take minutes.
        if missing := self._missing.get((task.key, required)):
            return missing
        texts = self._patched(task, tiling).values()
        build = " ".join(
            word for command in self.commands(self.recipe.build, task, tiling) for word in command
        )
        self._missing[task.key, required] = missing = [
            fix
            for fix in required
            if f"-D{macro(fix)}" not in build and not any(is_declared(text, fix) for text in texts)
        ]
        return missing

    def rehearse(self, task: Task) -> None:
        """Raise the `InputError` that a run of the task would, before anything is built."""
        recipe = self.recipe
        self._patched(task, None)
        self.commands([*recipe.build, recipe.run, *recipe.check.setup, *recipe.check.verify], task, None)
        if self._device and "device" not in names_in(recipe.model_dump_json()):
            raise InputError(
                f"recipe {recipe.name} cannot choose device {self._device}; pass {{device}} to its program"
            )

    def copy(self, parent: Path, task: Task, tiling: Tiling | None) -> Path:
        """Return a new directory that holds the source, set to a task and tiling."""
        files = self._with(self._patched(task, tiling))
        root = Path(tempfile.mkdtemp(dir=parent))
        try:
            for name, file in files.items():
                path = root / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.content)
                path.chmod(file.mode | 0o600)
        except OSError:
            shutil.rmtree(root, ignore_errors=True)
            raise
        return root
