"""What the manifest says of a study before its results are in."""

from collections.abc import Iterable

from spillover.models.devices import choose_device
from spillover.study.code_version import library_versions
from spillover.study.manifest import Manifest
from spillover.study.models import StudyModel
from spillover.study.ownership import Earlier
from spillover.study.preparation import Setup


def first_manifest(setup: Setup, command: str) -> Manifest:
    study = setup.study
    return Manifest(
        study=study.resolved(),
        commands=[command],
        size=setup.size,
        grey=setup.images.grey,
        norm=study.norm,
        targeted=study.targeted,
        protocol=study.protocol,
        classes=[],
        data=setup.images.record(),
        train=setup.train.record() if setup.train else None,
        overlap=setup.overlap,
        published=[study.published] if study.published else [],
        audit=study.audit,
        notes=setup.notes,
        device=str(choose_device(study.device)),
        libraries=library_versions(),
    )


def class_names(setup: Setup, models: Iterable[StudyModel], earlier: Earlier | None) -> list[str]:
    """Numbered classes borrow the names of the model that knows most of them."""
    own = setup.classes
    known = [own] if own.names else [own, *(model.classes for model in models)]
    best = max(known, key=lambda classes: (classes.count, bool(classes.names)))
    names = [best.name(index) for index in range(best.count)]
    return max(names, earlier.manifest.classes if earlier and not own.names else [], key=len)
