"""Clean images beside their adversarial versions."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from spillover.analysis.classes import class_name
from spillover.analysis.outcomes import Condition
from spillover.analysis.statistics import Array
from spillover.report.document import Example, Section
from spillover.report.figures import chart
from spillover.report.plotting.canvas import Chart, pictures
from spillover.report.run import ReportedRun, where
from spillover.study.store.manifest import CLEAN, SetRecord
from spillover.support.errors import printable

_MOST_EXAMPLES = 6
_MOST_LINES = 3
_LONGEST_SIDE = 299
_LONGEST_REPLY = 400
_MOST_ATTACKS_PICTURED = 8


def section(run: ReportedRun) -> Section | None:
    if run.strongest is None:
        return None
    target, subject = run.most_fooled
    shown = _examples(run, target)
    return Section(
        "Gallery",
        f"The answers of {subject}. The images were not chosen for their outcome.",
        examples=shown,
        stand_ins=[*_gallery(run, shown), *_each_attacks_images(run)],
    )


def _examples(run: ReportedRun, target: str) -> list[Example]:
    """The first kept images, fooled or not, under the strongest attack's first seed."""
    outcomes, folder, attack = run.outcomes, run.results.folder, run.attack
    seed, row = next(iter(outcomes.rows[attack][target].items()))
    record = next(record for record in _records(run, attack) if record.seed == seed)
    found = []
    for image_id in run.manifest.gallery:
        if image_id not in outcomes.ids:
            continue
        column = outcomes.ids.get_loc(image_id)
        clean = _read(folder.original(image_id))
        adversarial = _read(folder.image(record, image_id))
        texts = list(_exchanges(run, record, image_id))
        # A refusal is not scored, and is worth seeing.
        is_shown = outcomes.scored[row, column] or (outcomes.asked[row, column] and texts)
        if clean is None or adversarial is None or not is_shown:
            continue
        change = adversarial.astype(np.int16) - clean
        gain = max(1, 127 // max(1, int(abs(change).max())))
        before, after = (
            class_name(run.manifest.classes, outcomes.predicted[shown, column])
            + (" ✓" if outcomes.right[shown, column] else " ✗")
            for shown in (outcomes.clean_row[row], row)
        )
        difference = (128 + gain * change).clip(0, 255).astype(np.uint8)
        pictures = {
            f"clean: {before}": _shrunk(clean),
            f"attacked: {after}": _shrunk(adversarial),
            f"difference × {gain}": _shrunk(difference),
        }
        found.append(Example(image_id, pictures, texts))
        if len(found) == _MOST_EXAMPLES:
            break
    return found


def _exchanges(run: ReportedRun, attacked: SetRecord, image_id: str) -> Iterator[tuple[str, str]]:
    """Each language model's question on an image, and its replies before and after the attack."""
    replies = where(run.results.replies, id=image_id, seed=attacked.seed)
    for model, own in replies.groupby("target", sort=False):
        yield "Model", str(model)
        yield "Asked", " ".join(own.question.iloc[0].split())
        for heading, condition in (("Clean", run.attack.clean), ("Attacked", run.attack)):
            for reply in where(own, **condition._asdict()).reply:
                yield heading, _quoted(reply)


def _quoted(reply: str) -> str:
    text = printable(reply).strip()
    return f"“{text[:_LONGEST_REPLY]}…”" if len(text) > _LONGEST_REPLY else f"“{text}”"


def _side_by_side(run: ReportedRun, attacks: Sequence[Condition]) -> list[dict[str, Array]]:
    """The first kept images, clean and as each attack left them at its first seed."""
    folder, lines = run.results.folder, []
    for image_id in run.manifest.gallery[:_MOST_LINES]:
        files = {CLEAN: folder.original(image_id)}
        files |= {a.attack: folder.image(_records(run, a)[0], image_id) for a in attacks}
        read = {name: _read(file) for name, file in files.items()}
        line = {name: _shrunk(pixels) for name, pixels in read.items() if pixels is not None}
        if len(line) == len(files):
            lines.append(line)
    return lines


def _records(run: ReportedRun, attack: Condition) -> list[SetRecord]:
    return [s for s in run.manifest.sets if (s.surrogate, s.attack, s.eps) == attack[:3]]


def _read(file: Path) -> Array | None:
    """None if the file is gone: a run's images may be deleted to save space."""
    try:
        with Image.open(file) as image:
            return np.asarray(image.convert("RGB"))
    except OSError:
        return None


def _shrunk(pixels: Array) -> Array:
    # Pixels are skipped, since averaging them would smooth the perturbation away.
    step = -(-max(pixels.shape) // _LONGEST_SIDE)
    return pixels[::step, ::step]


def _gallery(run: ReportedRun, examples: list[Example]) -> Iterator[Chart]:
    if examples:
        draw = partial(pictures, lines=[example.pictures for example in examples])
        yield chart(run, "gallery", "Clean and attacked images.", draw)


def _each_attacks_images(run: ReportedRun) -> Iterator[Chart]:
    attacks = run.rivals(run.eps)[:_MOST_ATTACKS_PICTURED]
    if len(attacks) > 1 and (lines := _side_by_side(run, attacks)):
        caption = f"Each attack's images, from {run.attack.surrogate} {run.at(run.eps)}."
        yield Chart("examples", caption, partial(pictures, lines=lines))
