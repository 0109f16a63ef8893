import pytest
import timm
import torch

import spillover as sp
import tiny
from driving import predictions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_a_gpu_crafts_what_a_cpu_crafts():
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=3)
    images, labels = torch.rand(4, 3, 64, 64), torch.arange(4) % 3
    on_cpu, on_gpu = (
        sp.craft(model, images, labels, "ft-dim:steps=2", precision="float32", device=device)
        for device in ("cpu", "cuda")
    )
    assert on_gpu.is_cpu
    assert torch.isclose(on_cpu, on_gpu, atol=1e-5).float().mean() > 0.95


def test_a_study_on_a_gpu_agrees_with_a_cpu(run):
    settings = {"targets": {"second": tiny.second}, "precision": "float32", "defences": ["randp"]}
    on_cpu, on_gpu = (run(device, device=device, **settings) for device in ("cpu", "cuda"))
    assert predictions(on_cpu.folder.path).equals(predictions(on_gpu.folder.path))
