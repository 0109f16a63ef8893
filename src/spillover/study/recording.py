"""Writing a run's manifest and tables: at its start, and when its results are in."""

from collections.abc import Iterable

from spillover.data.scanned import ScannedImages
from spillover.models.runtime.devices import choose_device
from spillover.sources.matched import MatchedModel
from spillover.study.extras import Extra
from spillover.study.plan.code_version import code_version, library_versions
from spillover.study.plan.sets import Plan
from spillover.study.plan.setup import Setup
from spillover.study.run import Run
from spillover.study.store.earlier import Earlier, write_image_list
from spillover.study.store.extending import forget_relabelled, with_earlier_cells
from spillover.study.store.folder import RunFolder
from spillover.study.store.manifest import DataRecord, Manifest
from spillover.study.store.privacy import for_sharing
from spillover.study.store.tables import complete_sets, write_gallery, write_tables
from spillover.support.registry import ATTACHMENTS


def first_manifest(setup: Setup, command: str) -> Manifest:
    study = setup.study
    manifest = Manifest(
        study=study.resolved(),
        commands=[command],
        size=setup.size,
        grey=setup.images.grey,
        norm=study.norm,
        targeted=study.targeted,
        protocol=study.protocol,
        classes=[],
        data=_record(setup.images),
        train=_record(setup.train) if setup.train else None,
        overlap=setup.overlap,
        notes=setup.notes,
        device=str(choose_device(study.device)),
        code=code_version(),
        libraries=library_versions(),
        **{name: kind.record(study.attached(name)) for name, kind in ATTACHMENTS.items()},
    )
    return manifest.but(studies=[study.repeatable()]) if manifest.is_plain else manifest


def claim(folder: RunFolder, manifest: Manifest, setup: Setup, earlier: Earlier | None) -> None:
    """Record what later runs must agree on, and leave the folder's results whole."""
    if earlier:
        manifest = earlier.manifest.but(pool=manifest.pool, calibrations=manifest.calibrations)
    folder.write_manifest(for_sharing(manifest))
    if not earlier:
        write_image_list(folder, setup.images)


def store(
    run: Run, plan: Plan, started: Manifest, earlier: Earlier | None, extras: Iterable[Extra]
) -> None:
    setup, folder, finished = plan.setup, run.workspace.folder, run.finished
    study, images = setup.study, setup.images
    manifest = started.but(
        classes=_class_names(setup, plan.models.values(), earlier),
        data=_record(images),
        labelled_by=setup.labeller,
        models=[plan.models[name].record for name in study.models if name in plan.models],
        sets=complete_sets(plan.sets, finished) if run.failures else plan.sets,
        notes=[*setup.notes, *run.notes],
        guessing=run.guessing,
        failures=run.failures,
    )
    kept = None
    if earlier:
        forget_relabelled(earlier.manifest, manifest, earlier.relabelled(images), finished)
        if not earlier.has_same_classes(images):
            note = "The classes have changed, so earlier results are left out."
            manifest = manifest.but(notes=[*manifest.notes, note])
        elif not study.drop_earlier:
            manifest = with_earlier_cells(manifest, kept := earlier.manifest, finished)
    manifest = manifest.but(sets=write_tables(folder, manifest.sets, images, finished))
    for extra in extras:
        manifest = extra.store(manifest, kept)
    folder.write_manifest(for_sharing(manifest.but(gallery=write_gallery(folder, images))))
    write_image_list(folder, images)


def _record(images: ScannedImages) -> DataRecord:
    return DataRecord(source=images.set.source, images=len(images), fingerprint=images.fingerprint)


def _class_names(
    setup: Setup, models: Iterable[MatchedModel], earlier: Earlier | None
) -> list[str]:
    """Numbered classes borrow the names of the model that knows most of them."""
    own = setup.classes
    known = [own] if own.names else [own, *(model.classes for model in models)]
    best = max(known, key=lambda classes: (classes.count, bool(classes.names)))
    names = [best.name(index) for index in range(best.count)]
    return max(names, earlier.manifest.classes if earlier and not own.names else [], key=len)
