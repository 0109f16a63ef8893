"""Run folders made without models: from answers written out, or drawn at random."""

from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from spillover.analysis.results import Results
from spillover.sources.record import ModelRecord
from spillover.study.store.folder import DISTANCES_SCHEMA, PREDICTIONS_SCHEMA, RunFolder
from spillover.study.store.manifest import CellRecord, DataRecord, Manifest, SetRecord
from spillover.support.filenames import slug

EPS = 8 / 255
SIDE = 8


def cell(attack, target, surrogate="cnn", eps=EPS, seed=0, defence="none"):
    """The key of one cell's answers."""
    if attack in ("clean", "noise"):
        surrogate, eps = "", 0.0 if attack == "clean" else eps
    return surrogate, attack, eps, seed, defence, target


def write_run(
    path, labels, answers, *, target_labels=None, dead=(), pictures=0, facts=None, **fields
):
    """`answers` maps a `cell` to its predictions: a list, or a dict by image number.

    `facts` gives, by attack, more fields of its sets.
    """
    folder = RunFolder(path)
    path.mkdir(parents=True, exist_ok=True)
    labels = np.asarray(labels)
    aims = np.full(len(labels), -1) if target_labels is None else np.asarray(target_labels)
    ids = pa.array([f"image-{number}" for number in range(len(labels))])
    sets = {}
    with pq.ParquetWriter(folder.predictions_file, PREDICTIONS_SCHEMA) as writer:
        pending = []
        for key, answer in answers.items():
            record = sets.setdefault(key[:4], _set_record(*key[:4], position=len(sets)))
            white_box = key[5] == record.surrogate
            record.cells.append(
                CellRecord(defence=key[4], target=key[5], white_box=white_box, key="")
            )
            by_number = isinstance(answer, dict)
            images = np.array(list(answer), int) if by_number else np.arange(len(answer))
            predicted = np.array(list(answer.values()) if by_number else answer, int)
            columns = [ids.take(images), labels[images], aims[images], predicted]
            pending.append(_table(PREDICTIONS_SCHEMA, key, columns))
            if len(pending) == 200:
                writer.write_table(pa.concat_tables(pending))
                pending = []
        writer.write_table(pa.concat_tables([PREDICTIONS_SCHEMA.empty_table(), *pending]))
    _write_distances(folder, sets, ids, dead)
    defaults = {
        "study": {},
        "commands": ["spillover run --data photos --out runs/first"],
        "size": (SIDE, SIDE),
        "norm": "linf",
        "targeted": target_labels is not None,
        "protocol": "held-out",
        "classes": [f"class {index}" for index in range(max(labels.max() + 1, 3))],
        "data": DataRecord(source="photos", images=len(labels), fingerprint="0"),
        "models": [
            ModelRecord(name=name, kind="network", fingerprint="0", input_size=(SIDE, SIDE))
            for name in dict.fromkeys(key[5] for key in answers)
        ],
        "gallery": ids.to_pylist()[:pictures],
    }
    records = [s.model_copy(update=(facts or {}).get(s.attack)) for s in sets.values()]
    manifest = Manifest(sets=records, **defaults | fields)
    folder.write_manifest(manifest)
    _write_pictures(folder, manifest)
    return Results.open(path)


def random_run(
    path,
    *,
    surrogates=("cnn",),
    targets=("vit", "hog-knn"),
    attacks=("fgsm", "mi-fgsm"),
    budgets=(EPS,),
    seeds=(0,),
    defences=("none",),
    shuffled=False,
    images=200,
    n_classes=5,
    **fields,
):
    """Later attacks and budgets are stronger, and later targets and defences are harder."""
    random = np.random.default_rng(0)
    labels = np.arange(images) % n_classes
    fragility = random.random(images)
    models = list(dict.fromkeys([*surrogates, *targets]))
    wrong = {
        model: (labels + random.integers(1, n_classes, images)) % n_classes for model in models
    }
    missed = {model: random.random(images) < 0.1 for model in models}
    sets = [("", "clean", 0.0, 0.0)]
    for eps in budgets:
        sets.append(("", "noise", eps, 0.08 * eps / max(budgets)))
        for surrogate, (rank, attack) in product(surrogates, enumerate(attacks, 1)):
            strength = (0.3 + 0.5 * rank / len(attacks)) * eps / max(budgets)
            sets.append((surrogate, attack, eps, strength))
            if shuffled:
                sets.append((surrogate, f"shuffled({attack})", eps, strength / 4))
    answers = {}
    for (surrogate, attack, eps, strength), seed, defence in product(sets, seeds, defences):
        for model in dict.fromkeys([surrogate, *targets]) if surrogate else models:
            ease = 2 if model == surrogate else 1 - 0.7 * models.index(model) / len(models)
            chance = strength * ease / (1 + defences.index(defence))
            fooled = (0.7 * fragility + 0.3 * random.random(images)) < chance * 1.2
            answer = np.where(fooled | missed[model], wrong[model], labels)
            answers[surrogate, attack, eps, seed, defence, model] = answer
    return write_run(path, labels, answers, **fields)


def _recipe(attack):
    name, _, settings = attack.partition(":")
    return f"Recipe(parts=(Part(name={name!r}, {settings}),), schedule=Schedule(steps=10))"


def _set_record(surrogate, attack, eps, seed, position):
    kind = attack if not surrogate else "shuffled" if attack.startswith("shuffled(") else "attack"
    return SetRecord(
        kind=kind,
        surrogate=surrogate,
        attack=attack,
        eps=eps,
        seed=seed,
        key="",
        folder=None if kind == "clean" else f"images/{slug(attack)}/{position}",
        gradient_passes=len(attack) if kind == "attack" else 0,
        # As release 0.1.0 stored it, with no `settings`.
        recipe=_recipe(attack) if kind == "attack" else None,
    )


def _table(schema, constants, columns):
    repeated = [pa.repeat(value, len(columns[0])) for value in constants]
    return pa.table([*repeated, *columns], names=schema.names).cast(schema)


def _write_distances(folder, sets, ids, dead):
    """Every image moves by the whole budget, but the `dead` ones, which do not move."""
    tables = [DISTANCES_SCHEMA.empty_table()]
    for key, record in sets.items():
        if record.kind != "clean":
            still = np.isin(np.arange(len(ids)), dead) & (record.kind == "attack")
            moved = [record.eps, 10 * record.eps, 30.0, 0.9, 0.99]
            unmoved = [0.0, 0.0, np.inf, 1.0, 1.0]
            sizes = [np.where(still, *pair) for pair in zip(unmoved, moved, strict=True)]
            tables.append(_table(DISTANCES_SCHEMA, key, [ids, *sizes, still]))
    pq.write_table(pa.concat_tables(tables), folder.distances_file)


def _write_pictures(folder, manifest):
    random = np.random.default_rng(0)
    for image_id in manifest.gallery:
        clean = random.integers(60, 190, (SIDE, SIDE, 3))
        files = {folder.original(image_id): clean}
        for record in manifest.sets:
            if record.kind == "attack":
                change = round(record.eps * 255) * random.choice([-1, 1], clean.shape)
                files[folder.image(record, image_id)] = clean + change
        for file, pixels in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(file)
