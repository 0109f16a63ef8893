"""A forest that is asked tree by tree answers as scikit-learn does."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from spillover.classical.forests import quickened

ROWS = np.random.default_rng(0).integers(256, size=(300, 12), dtype=np.uint8)


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize("names", [["b", "a"], [7, 3, 5], ["only"]])
@pytest.mark.parametrize("options", [{}, {"max_depth": 2, "class_weight": "balanced"}])
def test_the_same_scores_and_labels_even_in_ties(kind, names, options):
    forest = kind(4, random_state=0, **options).fit(ROWS[:60], np.resize(names, 60))
    quick = quickened(forest)
    assert quick is not forest
    for rows in ROWS, np.asfortranarray(ROWS * 0.999):
        np.testing.assert_array_equal(quick.predict_proba(rows), forest.predict_proba(rows))
        np.testing.assert_array_equal(quick.predict(rows), forest.predict(rows))


def test_rows_of_another_width_are_refused():
    forest = RandomForestClassifier(2).fit(ROWS, ROWS[:, 0] % 2)
    with pytest.raises(ValueError, match="expecting 12 features"):
        quickened(forest).predict(ROWS[:, :5])


def test_a_subclass_and_a_forest_of_several_outputs_answer_for_themselves():
    class Own(RandomForestClassifier):
        pass

    for model in Own(2).fit(ROWS, ROWS[:, 0] % 2), RandomForestClassifier(2).fit(ROWS, ROWS % 2):
        assert quickened(model) is model
