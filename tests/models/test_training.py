import numpy as np
import pytest
import torch

import spillover as sp
from spillover.data.digits import load_digits_split
from spillover.models.classifier import to_images
from spillover.models.hubs.cifar_resnet import cifar_resnet
from spillover.models.hubs.named import NamedNetwork
from spillover.models.optimisers import orthogonalised
from spillover.models.training import loop as training
from spillover.study.training import train_model
from spillover.support.progress import Progress, unwatched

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


def test_running_out_of_memory_backward_counts_no_gradient_twice(digits, tmp_path, monkeypatch):
    def bias_gradient(fails):
        def run_out(_gradient):
            if fails and not failed:
                failed.append(True)
                raise torch.OutOfMemoryError

        def trainable(*arguments):
            network = build(*arguments)
            network.backbone = torch.nn.Sequential(
                torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 4), torch.nn.Linear(4, 10)
            )
            for weight in network.parameters():
                torch.nn.init.constant_(weight, 0.01)
            network.backbone[1].weight.register_hook(run_out)
            heads.append(network.backbone[2])
            return network

        failed, heads = [], []
        monkeypatch.setattr(training, "trainable_network", trainable)
        model, data = NamedNetwork.parse("small-cnn:epochs=1,batch=8"), digits[0].head(8)
        cpu = torch.device("cpu")
        training.train_network(model, data.resized(16), cpu, "float32", tmp_path / "at", unwatched)
        assert bool(failed) == fails
        return heads[0].bias.grad

    build = training.trainable_network
    torch.testing.assert_close(bias_gradient(fails=True), bias_gradient(fails=False))


def test_orthogonalising_keeps_the_singular_vectors_and_evens_their_values():
    torch.manual_seed(0)
    for shape in (8, 27), (27, 8):
        matrix = torch.randn(shape)
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        inner = left.T @ orthogonalised(matrix) @ right.T
        torch.testing.assert_close(inner, torch.eye(8), atol=0.35, rtol=0)


@pytest.mark.parametrize(
    ("depth", "weights"), [(20, 272_474), (44, 661_338), (18, 11_173_962), (50, 23_520_842)]
)
def test_the_cifar_resnets_have_their_usual_sizes(depth, weights):
    with torch.device("meta"):
        assert sum(each.numel() for each in cifar_resnet(depth, 10).parameters()) == weights


def test_a_cifar_resnet_learns_and_adversarial_training_hardens(tmp_path):
    train, test = load_digits_split(16)
    images, labels = torch.tensor(test.read()[:200]).permute(0, 3, 1, 2), test.labels[:200]

    def accuracies(spec):
        folder = train_model(spec, train, tmp_path / str(len(spec)), Progress(quiet=True))
        network = folder.network()
        attacked = sp.craft(network, images, labels, "pgd:steps=5", eps="32/255")
        return [np.mean(network(x / 255).argmax(1).numpy() == labels) for x in (images, attacked)]

    assert accuracies("cifar-resnet20:epochs=1.5,batch=32")[0] > 0.8
    plain, hardened = (
        accuracies(f"small-cnn:epochs=5{more}") for more in ("", ",adversarial=32/255")
    )
    assert hardened[0] > 0.75
    assert hardened[1] > plain[1] + 0.15
