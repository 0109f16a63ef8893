"""Draw the README's picture: a photo, its adversarial twin, and what unseen models call each.

    python examples/transfer_picture.py [DATA]

DATA is `nips2017`, or a folder in its layout. Four models download. Each photo gets a picture.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import spillover as sp
from spillover.data.loading import load_images
from spillover.support.storage import cache_folder

ROWS = [0, 2, 6, 29]
TARGETS = {
    "ResNet-50": "resnet50.a1_in1k",
    "VGG16": "vgg16.tv_in1k",
    "Inception-v3": "inception_v3.tv_in1k",
}
TITLES = {
    "clean": "A photo",
    "noise": "With random noise",
    "strong-10": "With an attack of the same size",
}
RIGHT, WRONG, GREY = "#1d2329", "#c23b00", "#5b6570"


def draw(images, answers, classes, origin):
    """`images` has the pixels by attack, and `answers` the predictions by attack and target."""
    figure = Figure(figsize=(9, 4.5))
    for place, (attack, title) in enumerate(TITLES.items()):
        axes = figure.add_axes((0.012 + 0.33 * place, 0.28, 0.316, 0.632))
        axes.imshow(images[attack], interpolation="lanczos")
        axes.set_title(title, fontsize=12)
        axes.set_axis_off()
        for line, target in enumerate(TARGETS):
            answer = answers.loc[attack, target]
            mark, colour = ("✓", RIGHT) if answer.prediction == answer.label else ("✗", WRONG)
            name = classes[answer.prediction].partition(",")[0]
            style = {"y": -0.09 * (line + 1), "transform": axes.transAxes, "fontsize": 11}
            axes.text(0, s=target, color=GREY, **style)
            axes.text(0.38, s=f"{mark} {name}", color=colour, **style)
    credit = (
        f"Photo by {origin.Author}, CC BY 2.0, cropped and altered. {origin.OriginalLandingURL}"
    )
    figure.text(0.012, 0.025, credit, color=GREY, fontsize=8, parse_math=False)
    return figure


data, out = sys.argv[1] if sys.argv[1:] else "nips2017", Path("runs/picture")
photos = load_images(data).take(ROWS).resized(224)
study = sp.Study(
    data=photos,
    size=224,
    surrogates={"ResNet-18": "resnet18.a1_in1k"},
    targets=TARGETS,
    attacks=["strong-10"],
    eps=["8/255"],
)
results = sp.run(study, out)

folder = Path(data) if Path(data).exists() else cache_folder() / "data" / "nips2017"
origins = pd.read_csv(folder / "images.csv", dtype=str).set_index("ImageId")
sets = {name: photos if name == "clean" else results.images(name) for name in TITLES}
for photo, rows in results.predictions.groupby("id", observed=True):
    images = {name: each.take([each.ids.index(photo)]).read()[0] for name, each in sets.items()}
    answers = rows.set_index(["attack", "target"])
    figure = draw(images, answers, results.manifest.classes, origins.loc[photo])
    figure.savefig(out / f"{photo}.jpg", dpi=130, pil_kwargs={"quality": 92, "subsampling": 0})
    print(f"Saved {out / photo}.jpg")
