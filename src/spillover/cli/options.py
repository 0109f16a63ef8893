"""The options that make up a study. None stands for "not given", so a study file's value holds."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Names = list[str] | None

StudyFile = Annotated[
    str | None, Argument(metavar="[STUDY.toml | PRESET | manifest.json]", show_default=False)
]
Out = Annotated[Path, Option(metavar="DIR", help="The run folder.")]
Data = Annotated[
    str | None, Option(metavar="PATH", help="The images to attack: a path, nips2017 or cifar10.")
]
Train = Annotated[str | None, Option(metavar="PATH", help="Images to fit and fine-tune on.")]
Surrogates = Annotated[Names, Option("--surrogate", metavar="M", help="A network to craft on.")]
Targets = Annotated[Names, Option("--target", metavar="M", help="A model to score.")]
Attacks = Annotated[Names, Option("--attack", metavar="A", help="An attack; by default mi-fgsm.")]
Eps = Annotated[Names, Option(metavar="E", help="A budget; by default 16/255.")]
Patch = Annotated[
    Names, Option(metavar="SHARE", help="In place of --eps: a square on this share of the area.")
]
Universal = Annotated[
    bool | None, Option("--universal", help="Make one change for all images, from --train.")
]
HoldOut = Annotated[
    bool | None, Option("--hold-out", help="Craft on all surrogates but one, for each in turn.")
]
Measures = Annotated[
    Names, Option("--measure", metavar="V", help="Also measure visibility: lpips or file.py:name.")
]
Defences = Annotated[Names, Option("--defence", metavar="D", help="Also score behind a defence.")]
Controls = Annotated[
    Names, Option("--control", metavar="C", help="`shuffled` moves perturbations between images.")
]
Seeds = Annotated[list[int] | None, Option("--seed", metavar="N", help="A seed; by default 0.")]
Size = Annotated[int | None, Option(metavar="N", min=1, help="Resize and crop images to N×N.")]
Limit = Annotated[int | None, Option(metavar="N", help="Use only N images.")]
Norm = Annotated[str | None, Option(metavar="linf|l2", help="The budget's norm.")]
Targeted = Annotated[bool | None, Option("--targeted", help="Aim for a chosen wrong class.")]
Passes = Annotated[
    int | None, Option(metavar="N", help="Give every attack N gradient passes an image.")
]
Drop = Annotated[Names, Option(metavar="M", help="Leave out one of the study's models.")]
Swap = Annotated[Names, Option(metavar="OLD=NEW", help="Replace one of the study's models.")]
OnePerClass = Annotated[
    bool | None, Option("--one-per-class/--any-per-class", help="Use one image of each class.")
]
Select = Annotated[
    Literal["all", "all-correct"] | None,
    Option(help="`all-correct` reports only the images that every model gets right."),
]
Sweeps = Annotated[
    Names, Option("--sweep", metavar="SITE", help="Measure accuracy under `ft` at this site.")
]
Protocol = Annotated[
    Literal["held-out", "hog-paper"] | None,
    Option(help="`hog-paper` also scores images that models were fitted on."),
]
LabelBase = Annotated[
    int | None, Option(metavar="0|1", min=0, max=1, help="The number that labels count from.")
]
AllowChance = Annotated[
    bool | None, Option("--allow-chance", help="Go on even if a model only guesses.")
]
TrustPickle = Annotated[
    bool | None, Option("--trust-pickle", help="Open model files that can run code.")
]
Precision = Annotated[
    Literal["auto", "float32"] | None, Option(help="`auto` crafts in bfloat16 where it is fast.")
]
Device = Annotated[str | None, Option(metavar="D", help="cpu, cuda or mps; by default the best.")]
Chunk = Annotated[int | None, Option(metavar="N", help="Images in each pass through a model.")]
Shard = Annotated[int | None, Option(metavar="N", help="Images in each unit of saved work.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="Start a local Dask cluster, of 1,024 at most.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Join a Dask cluster.")]
