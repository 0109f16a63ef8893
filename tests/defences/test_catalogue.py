import numpy as np
import pytest

from defences.stand_ins import BrightestChannel, Scripted, draws_for, random_pixels
from spillover.defences.base import Filter
from spillover.defences.catalogue import parse_defence
from spillover.defences.names import DEFENCES
from spillover.support.errors import InputError

every_defence = pytest.mark.parametrize("name", DEFENCES)


def shown(name, pixels, draws):
    classifier = Scripted()
    DEFENCES[name]().predict(classifier, pixels, draws)
    return np.concatenate([images.reshape(len(pixels), -1) for images in classifier.seen], axis=1)


def test_equal_settings_give_one_cache_key_however_they_are_spelled():
    assert repr(parse_defence(" JPEG:Quality=75")) == repr(parse_defence("jpeg"))
    assert repr(parse_defence("blur:sigma=1")) == repr(parse_defence("blur"))
    assert repr(parse_defence("jpeg:quality=50")) != repr(parse_defence("jpeg"))
    assert parse_defence("smoothing:sigma=8/255").sigma == 8 / 255


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("jpg", "Did you mean 'jpeg'"),
        ("smoothing:copies=1000000", "less than or equal to 200000"),
        ("randp:passes=1000000", "less than or equal to 10000"),
        ("jpeg:75", "name:key=value"),
        ("jpeg:qualty=75", "Did you mean 'quality'"),
        ("jpeg:quality=101", "quality=101 is not valid"),
        ("none:quality=75", "takes no settings"),
        ("randp:random=false", "Unknown setting"),
        ("randp:passes=0", "passes=0 is not valid"),
        ("smoothing:sigma=8", "sigma=8 is not valid"),
        ("smoothing:copies=10", "at least 11 copies"),
        ("median:size=16", "size=16 is not valid"),
        ("blur:sigma=nan", "sigma=nan is not valid"),
        ("bit-depth:bits=0", "bits=0 is not valid"),
        ("feature-distillation:low_step=0", "low_step=0 is not valid"),
    ],
)
def test_bad_specs_are_explained(spec, message):
    with pytest.raises(InputError, match=message):
        parse_defence(spec)


@every_defence
@pytest.mark.parametrize("size", [(8, 8), (9, 31), (31, 9)])
def test_plain_images_keep_their_class_at_any_size(name, size):
    pixels = np.broadcast_to(200 * np.eye(3, dtype=np.uint8)[:, None, None], (3, *size, 3))
    predictions = DEFENCES[name]().predict(BrightestChannel(), pixels, draws_for(pixels))
    assert predictions.dtype == np.int64
    assert predictions.tolist() == [0, 1, 2]


@every_defence
def test_what_the_target_sees_does_not_depend_on_the_batch(name):
    pixels = random_pixels(5, 19, 26)
    draws = draws_for(pixels)
    together = shown(name, pixels, draws)
    for rows in (slice(3, 4), slice(1, None, 2)):
        np.testing.assert_array_equal(shown(name, pixels[rows], draws[rows]), together[rows])


@every_defence
def test_the_seed_matters_exactly_when_the_defence_says_so(name):
    pixels = random_pixels(2, 16, 16)
    first, again, other = (shown(name, pixels, draws_for(pixels, seed)) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) != DEFENCES[name]().random


@pytest.mark.parametrize(
    "name", [name for name in DEFENCES if isinstance(DEFENCES[name](), Filter)]
)
def test_filters_hand_the_target_bytes(name):
    class BytesOnly:
        def predict(self, pixels):
            assert (pixels.dtype, pixels.shape) == (np.uint8, (1, 8, 9, 3))
            return np.array([7])

    pixels = random_pixels(1, 8, 9)
    assert DEFENCES[name]().predict(BytesOnly(), pixels, draws_for(pixels)) == [7]
