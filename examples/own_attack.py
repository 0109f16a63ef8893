"""A new attack, compared with baselines and exported as LaTeX. It needs no download.

    python examples/own_attack.py [FOLDER]

On your own images and models, name the part: --attack examples/own_attack.py:Dropout
"""

import sys
from dataclasses import dataclass

import spillover as sp
from spillover.attacks.parts import View
from spillover.data.digits import load_digits_split
from spillover.report.export import export


@dataclass(frozen=True)
class Dropout(View):
    """Copies in which a random share of the pixels is grey."""

    copies: int = 5
    share: float = 0.1

    def __call__(self, images, rows):
        dropped = rows.draws.uniform(1, *images.shape[2:]) < self.share
        return images.masked_fill(dropped, 0.5)


if __name__ == "__main__":
    train, held_out = load_digits_split()
    study = sp.Study(
        data=held_out,
        train=train,
        limit=60,
        surrogates={"small-cnn": "small-cnn:epochs=4"},
        targets={"small-cnn-deep": "small-cnn-deep:epochs=4,seed=1", "hog-knn": "hog-knn"},
        # Each takes 50 passes an image.
        attacks={"mi-fgsm": "mi-fgsm:steps=50", "sim": "sim", "dropout": f"{__file__}:Dropout"},
        eps=["32/255"],
    )
    results = sp.run(study, out=sys.argv[1] if len(sys.argv) > 1 else "runs/own-attack")
    print(export(results, "latex").text)
