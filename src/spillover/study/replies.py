"""Writing down the words behind the predictions of models that reply in words."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from spillover.attacks.recipe import Recipe
from spillover.study.extras import Extra
from spillover.study.settings.study import Study
from spillover.study.store.folder import REPLY_COLUMNS
from spillover.study.store.ledger import replies_of
from spillover.study.store.manifest import Manifest
from spillover.support.storage import atomic


class Replies(Extra):
    @staticmethod
    def needs(study: Study) -> list[Recipe]:
        return []

    def work(self) -> None:
        """Scoring has kept them already."""

    def store(self, manifest: Manifest, earlier: Manifest | None) -> Manifest:
        file = self.run.workspace.folder.replies_file
        if rows := list(self._rows(manifest)):
            with atomic(file) as partial:
                pd.DataFrame(rows, columns=REPLY_COLUMNS).to_parquet(partial, index=False)
        else:
            file.unlink(missing_ok=True)
        return manifest

    def _rows(self, manifest: Manifest) -> Iterator[tuple[Any, ...]]:
        finished, ids = self.run.finished, self.plan.setup.images.set.ids
        asked = {model.name for model in manifest.models if model.choices}
        for s in manifest.sets:
            for cell in (cell for cell in s.cells if cell.target in asked):
                names = s.surrogate, s.attack, s.eps, s.seed, cell.defence, cell.target
                said = finished.by_version(replies_of(cell.key), finished.versions(s))
                yield from ((*names, i, *each) for i, each in zip(ids, said, strict=True) if each)
