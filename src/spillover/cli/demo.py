"""The study behind `spillover demo`."""

from spillover.data.digits import load_digits_split
from spillover.study.settings.study import Study

_SIDE = 16


def demo_study(seed: int = 0) -> Study:
    """Small networks and a HOG classifier on scikit-learn's digits, which need no download."""
    # Enlarged further, the digits are so smooth that noise alone breaks a model.
    train, held_out = load_digits_split(_SIDE)
    return Study(
        data=held_out,
        train=train,
        limit=300,
        surrogates={"cnn": f"small-cnn:epochs=10,noise=0.25,seed={3 * seed}"},
        targets={
            "retrained-cnn": f"small-cnn:epochs=10,seed={3 * seed + 1}",
            "deeper-cnn": f"small-cnn-deep:epochs=10,seed={3 * seed + 2}",
            "hog-svm": "hog-rbf-svm:cell=4",
        },
        attacks={
            "mi-fgsm": "mi-fgsm",
            "affine+tim": "affine+tim:steps=30,relative_step=0.25,shrink=1.15,kernel=3",
        },
        eps=["40/255"],
        seeds=[seed],
    )
