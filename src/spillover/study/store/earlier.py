"""What earlier commands left in a run folder, and which studies may add to it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pandas as pd

from spillover.data.scanned import ScannedImages
from spillover.study.store.finished import Finished
from spillover.study.store.folder import RunFolder
from spillover.study.store.ledger import Ledger
from spillover.study.store.manifest import Manifest
from spillover.support.errors import InputError
from spillover.support.storage import atomic

_MOST_REMOVED = 0.1
_ELSEWHERE = "Choose another --out"


def write_image_list(folder: RunFolder, images: ScannedImages) -> None:
    with atomic(folder.images_file) as partial:
        _image_list(images).to_parquet(partial, index=False)


def held_ids(folder: RunFolder) -> list[str]:
    """The images that earlier commands worked on, in their order."""
    if _holds_work(folder):
        for read in (folder.read_images, folder.read_predictions):
            with suppress(InputError):
                return list(read().id.unique())
    return []


def _holds_work(folder: RunFolder) -> bool:
    return folder.predictions_file.exists() or (folder.path / "images").exists()


def _image_list(images: ScannedImages) -> pd.DataFrame:
    targets = images.set.target_labels
    return pd.DataFrame(
        {
            "id": images.set.ids,
            "digest": images.digests,
            "label": images.set.labels,
            "target_label": -1 if targets is None else targets,
        }
    )


def _recovered_list(folder: RunFolder, images: ScannedImages) -> pd.DataFrame:
    """Replaces a lost list. Finished work is keyed by content, so it shows what is unchanged."""
    now = _image_list(images)
    ledger = Ledger(folder.path)
    worked_on = {key for record in folder.read_manifest().sets for key in ledger.rows(record.key)}
    same = now[[key in worked_on for key in Finished(ledger, images).keys]]
    try:
        then = folder.read_predictions()[["id", "label", "target_label"]].drop_duplicates("id")
    except InputError:
        return same if worked_on else now
    then = then.astype({"id": str}).merge((same if worked_on else now)[["id", "digest"]], "left")
    return then.fillna({"digest": ""})


@dataclass(frozen=True)
class Earlier:
    """What earlier commands left in the folder."""

    folder: RunFolder
    manifest: Manifest
    images: pd.DataFrame

    @classmethod
    def find(cls, folder: RunFolder, images: ScannedImages) -> Self | None:
        """None if the folder holds nothing worth protecting, as after a stop for bad input."""
        if not _holds_work(folder):
            return None
        try:
            listed = folder.read_images()
        except InputError:
            listed = _recovered_list(folder, images)
        return cls(folder, folder.read_manifest(), listed)

    def check_extended_by(
        self, manifest: Manifest, images: ScannedImages, all_ids: list[str]
    ) -> None:
        """Refuse a study that would replace the folder's results and not add to them."""
        path, before = self.folder.path, self.manifest
        shared = len(self._shared(images))
        if shared == len(images) < len(self.images) and manifest.study["limit"] == len(images):
            raise InputError(
                f"{path} holds results for {len(self.images)} images, and this run has "
                f"{len(images)}. {_ELSEWHERE}, or raise --limit."
            )
        gone, again = (
            (~self.images.id.isin(all_ids)).sum(),
            self.images.id.isin(images.set.ids).sum(),
        )
        if 2 * shared < max(again, 1) or gone > max(len(self.images) * _MOST_REMOVED, 1):
            raise InputError(
                f"{path} holds a study of other data ({before.data.source}). {_ELSEWHERE}."
            )
        if before.purpose != manifest.purpose:
            raise InputError(f"{path} holds {before.purpose}. {_ELSEWHERE}.")
        was, now = (
            vars(each) | {"passes": each.study.get("passes")} for each in (before, manifest)
        )
        if bool(before.study.get("universal")) != manifest.study["universal"]:
            raise InputError(f"Only one of {path} and this study is universal. {_ELSEWHERE}.")
        for setting in ("size", "norm", "targeted", "protocol", "passes"):
            if (old := was[setting]) != (new := now[setting]):
                raise InputError(
                    f"{path} holds a study with {setting} {old}, and this one has {new}. "
                    f"{_ELSEWHERE}, or give the same --{setting}."
                )

    def has_same_classes(self, images: ScannedImages) -> bool:
        names = images.set.classes.names
        return not names or list(names) == self.manifest.classes

    def relabelled(self, images: ScannedImages) -> list[int]:
        """The positions of the images whose labels have changed."""
        both = self._shared(images)
        differ = (both.label_x != both.label_y) | (both.target_label_x != both.target_label_y)
        ids = set(both.id[differ])
        return [position for position, image_id in enumerate(images.set.ids) if image_id in ids]

    def _shared(self, images: ScannedImages) -> pd.DataFrame:
        return self.images.merge(_image_list(images), on=["id", "digest"])
