from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spillover.data.imageset import ImageSet
from spillover.data.splitting import stratified_split
from spillover.support.errors import InputError


def with_labels(labels):
    return ImageSet.from_arrays(np.zeros((len(labels), 2, 2), np.uint8), labels)


@given(st.lists(st.integers(0, 5), min_size=7, max_size=60), st.floats(0.01, 0.99))
def test_each_class_is_shared_out_whatever_the_order(labels, share):
    images = with_labels(labels)
    train, test = stratified_split(images, share)
    assert sorted(train.ids + test.ids) == images.ids
    for label, count in Counter(labels).items():
        held_out = test.labels.tolist().count(label)
        assert min(1, count - 1) <= held_out < count
        assert abs(held_out - share * count) < 1
    backwards = images.take(np.arange(len(images))[::-1])
    assert stratified_split(backwards, share)[1].ids == test.ids[::-1]


def test_what_cannot_be_split():
    with pytest.raises(InputError, match="has two images"):
        stratified_split(with_labels([0, 1]))
    with pytest.raises(InputError, match="between 0 and 1"):
        stratified_split(with_labels([0, 0]), 30)
    with pytest.raises(InputError, match="have no labels"):
        stratified_split(ImageSet.from_arrays(np.zeros((4, 2, 2))))
