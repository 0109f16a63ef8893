import numpy as np
import pytest
import torch

import spillover as sp
from spillover.data.digits import load_digits_split
from spillover.models import training
from spillover.models.classifier import to_images
from spillover.models.loading import NamedNetwork
from spillover.progress import Progress, unwatched
from spillover.study.training import train_model

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def digits():
    train, test = load_digits_split(16)
    return train.head(320), test.head(100)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_trained_folder_loads_and_has_learnt(digits, tmp_path, monkeypatch, bfloat16):
    monkeypatch.setattr(training, "fast_at_bfloat16", lambda _device: bfloat16)
    train, test = digits
    out = tmp_path / "model"
    train_model("small-cnn:epochs=4,lr=0.01", train, out, Progress(quiet=True), device="cpu")
    answers = sp.load_model(out)(to_images(test.read())).argmax(1).numpy()
    assert np.mean(answers == test.labels) > 0.75
    with pytest.raises(sp.InputError, match="already exists"):
        train_model("small-cnn", train, out, Progress(quiet=True))


def test_training_resumes_from_its_last_epoch_to_the_same_weights(digits, tmp_path):
    def train(checkpoint, advance):
        model = NamedNetwork.parse("small-cnn:epochs=3,batch=80")
        return training.train_network(model, digits[0], CPU, "auto", checkpoint, advance)[1]

    done = []

    def stop_in_the_last_epoch(share):
        done.append(share)
        if sum(done) > 0.8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", stop_in_the_last_epoch)
    done.clear()
    resumed = train(tmp_path / "broken", done.append)
    assert done[0] == pytest.approx(2 / 3)
    np.testing.assert_equal(resumed, train(tmp_path / "unbroken", unwatched))
