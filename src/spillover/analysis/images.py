"""A run's stored images, as data."""

import numpy as np

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.stores import FileStore
from spillover.study.store.folder import RunFolder
from spillover.study.store.manifest import Manifest, SetRecord
from spillover.support.errors import InputError


def stored_images(
    folder: RunFolder, manifest: Manifest, record: SetRecord, ids: list[str]
) -> ImageSet:
    files = folder.images(record, ids)
    if not all(file.is_file() for file in files):
        raise InputError(
            f"{folder.path} lacks the images of {record.attack}. Run its command again or, for a "
            "union, ask the run that made them."
        )
    listed = folder.read_images().set_index("id").loc[ids]
    names = manifest.classes
    is_numbered = names == [str(index) for index in range(len(names))]
    return ImageSet(
        source=str(folder.path / str(record.folder)),
        ids=ids,
        labels=listed.label.to_numpy(np.int64),
        target_labels=listed.target_label.to_numpy(np.int64) if manifest.targeted else None,
        classes=Classes(len(names)) if is_numbered else Classes.named(names),
        store=FileStore.of(files),
        size=manifest.size,
    )
