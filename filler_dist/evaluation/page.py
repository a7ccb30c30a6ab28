"""The report's file. Importing this is cheap, so a job can check the path before it starts."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

from filler_dist.errors import InputError
from filler_dist.storage import objects
from filler_dist.storage.guards import check_apart, check_replaceable
from filler_dist.storage.paths import AnyPath

if TYPE_CHECKING:
    from filler_dist.evaluation.summary import Evaluation
    from filler_dist.results.summary import Summary

# How each report begins. A page that an editor or a browser saved again does not.
OPENING = b"<!DOCTYPE html>\n<!-- A report by filler-dist. -->\n"


@dataclass(frozen=True)
class Page:
    path: AnyPath

    @classmethod
    def at(cls, path: AnyPath, apart_from: Iterable[AnyPath]) -> Self:
        """Refuse now whatever would keep a report from being written here."""
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report takes a file that ends in .html, not {path.name!r}.")
        if not find_spec("matplotlib"):
            raise InputError(
                "--report needs matplotlib. Install filler-dist with its extra: "
                'pip install ".[report]" in its folder.'
            )
        check_apart(path, [])
        try:
            check_apart(path, apart_from)
        except InputError:
            raise InputError(
                f"--report {path} is in the input or the output. Choose a path beside them."
            ) from None
        (page := cls(path))._check_is_free()
        return page

    def write(self, evaluation: "Evaluation", job: "Summary | None" = None) -> None:
        from filler_dist.evaluation.report import render

        content = OPENING + render(evaluation, job).encode()
        self._check_is_free()  # the work took time
        objects.write(self.path, content)

    def _check_is_free(self) -> None:
        """An earlier report is replaced: --overwrite would also redo a finished job."""
        if objects.exists(self.path):
            check_replaceable(self.path, self._is_ours(), overwrite=True)

    def _is_ours(self) -> bool:
        if not objects.describe(self.path):
            return False
        with self.path.open("rb") as file:
            return file.read(len(OPENING)) == OPENING
