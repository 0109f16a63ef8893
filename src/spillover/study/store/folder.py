"""The run folder's layout, and reading what it stores."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from spillover.study.store.manifest import FORMAT_VERSION, Manifest, SetRecord
from spillover.support.errors import InputError, describe
from spillover.support.filenames import saved_id
from spillover.support.storage import write_atomically

_NAME = pa.dictionary(pa.int32(), pa.string())
_SET_COLUMNS = [
    ("surrogate", _NAME),
    ("attack", _NAME),
    ("eps", pa.float64()),
    ("seed", pa.int64()),
]
DISTANCES = ("linf", "l2", "psnr", "ssim", "cosine")

# A row for each image in each cell. Labels and predictions index the manifest's `classes`;
# `target_label` is -1 in an untargeted study.
PREDICTIONS_SCHEMA = pa.schema(
    [
        *_SET_COLUMNS,
        ("defence", _NAME),
        ("target", _NAME),
        ("id", _NAME),
        ("label", pa.int32()),
        ("target_label", pa.int32()),
        ("prediction", pa.int32()),
    ]
)
# A row for each image in each set but the clean one. `dead_gradient` marks an image whose
# gradient was zero or not finite at some step.
DISTANCES_SCHEMA = pa.schema(
    [
        *_SET_COLUMNS,
        ("id", _NAME),
        *[(name, pa.float32()) for name in DISTANCES],
        ("dead_gradient", pa.bool_()),
    ]
)

REPLY_COLUMNS = [*dict(_SET_COLUMNS), "defence", "target", "id", "question", "reply"]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest_file(self) -> Path:
        return self.path / "manifest.json"

    @property
    def predictions_file(self) -> Path:
        return self.path / "predictions.parquet"

    @property
    def distances_file(self) -> Path:
        return self.path / "distances.parquet"

    @property
    def measures_file(self) -> Path:
        """A row for each further measure of each image in each set."""
        return self.path / "measures.parquet"

    @property
    def replies_file(self) -> Path:
        """Each question that a language model was asked, and its reply."""
        return self.path / "replies.parquet"

    @property
    def images_file(self) -> Path:
        """Each image's id, content hash and labels."""
        return self.path / "images.parquet"

    def original(self, image_id: str) -> Path:
        """The clean copy of an image in the manifest's `gallery`."""
        return self.path / "gallery" / f"{saved_id(image_id)}.png"

    def pattern(self, record: SetRecord) -> Path:
        """A universal set's one perturbation or patch. It lies beside the set's folder."""
        return self.images(record, ["any"])[0].parent.with_suffix(".npz")

    def image(self, record: SetRecord, image_id: str) -> Path:
        return self.images(record, [image_id])[0]

    def images(self, record: SetRecord, ids: Iterable[str]) -> list[Path]:
        """The files of images in any set but the clean one."""
        folder = self.path / str(record.folder)
        if not folder.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{self.manifest_file} names images outside its own folder.")
        return [folder / f"{saved_id(image_id)}.png" for image_id in ids]

    def read_manifest(self, file: Path | None = None) -> Manifest:
        try:
            stored = json.loads((file or self.manifest_file).read_bytes())
            version = stored["format_version"]
            if version <= FORMAT_VERSION:
                return Manifest.model_validate(stored)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.path} is not a run folder: its manifest.json cannot be read "
                f"({describe(error)}). Name a folder that `spillover run --out` made."
            ) from error
        raise InputError(
            f"{self.path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Spillover."
        )

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.manifest_file, manifest.model_dump_json(indent=1) + "\n")

    def read_predictions(self) -> pd.DataFrame:
        return self.read_table(self.predictions_file)

    def read_distances(self) -> pd.DataFrame:
        return self.read_table(self.distances_file)

    def read_replies(self) -> pd.DataFrame:
        if self.replies_file.exists():
            return self.read_table(self.replies_file)
        return pd.DataFrame(columns=REPLY_COLUMNS)

    def read_images(self) -> pd.DataFrame:
        return self.read_table(self.images_file)

    def read_table(self, file: Path) -> pd.DataFrame:
        try:
            return pd.read_parquet(file)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{file} is missing or damaged, so the run is not finished. Run its command "
                "again: it does only what is missing."
            ) from error
