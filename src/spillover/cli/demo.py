"""The study behind `spillover demo`."""

from spillover.data.digits import load_digits_split
from spillover.study.settings.study import Study


def demo_study() -> Study:
    """Small networks and HOG classifiers on scikit-learn's digits, which need no download."""
    train, held_out = load_digits_split()
    # Trained without noise, networks break on any pattern that these smooth images lack.
    return Study(
        data=held_out,
        train=train,
        surrogates={"small-cnn": "small-cnn:epochs=8,noise=0.5"},
        targets={
            "small-cnn-deep": "small-cnn-deep:epochs=8,noise=0.5,seed=1",
            "hog-knn": "hog-knn",
            "hog-linear-svm": "hog-linear-svm",
            "hog-rbf-svm": "hog-rbf-svm",
        },
        attacks=["mi-fgsm", "ft-mi-fgsm"],
        eps=["64/255"],
    )
