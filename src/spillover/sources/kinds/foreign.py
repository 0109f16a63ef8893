"""What to tell someone who names a file or a folder that Spillover does not open as a model."""

from pathlib import Path

from spillover.support.errors import InputError

BUILD_IT = "Build the model in a Python file of your own, and name it there as file.py:name."
WEIGHTS_ALONE = (
    "If it holds the weights of a timm or torchvision network, name that, as in "
    f"resnet18:checkpoint=FILE. Otherwise: {BUILD_IT}"
)
_WEIGHTS = (
    f"is a checkpoint, which holds weights but not the network that they fit. {WEIGHTS_ALONE}"
)
_OTHER_RUNTIME = (
    "is a model for another runtime. Export it to ONNX, or call it from a function of your own, "
    "named as file.py:name."
)
FOREIGN_FILES = {
    **dict.fromkeys((".ckpt", ".safetensors", ".bin", ".tar"), _WEIGHTS),
    **dict.fromkeys((".h5", ".keras", ".pb", ".tflite", ".mlmodel", ".engine"), _OTHER_RUNTIME),
}


def refuse_foreign_file(name: str) -> None:
    if (advice := FOREIGN_FILES.get(Path(name).suffix.lower())) and not name.startswith("hf:"):
        raise InputError(f"{name} {advice}")


def why_not_a_model(name: str) -> str:
    path = Path(name).expanduser()
    if not path.exists():
        return f"{name} does not exist. Check the path, or write hf:{name} for Hugging Face's Hub."
    if (path / "saved_model.pb").is_file():
        return f"{name} {_OTHER_RUNTIME}"
    found = "is a folder without the model.json that `spillover train` writes"
    return (
        f"{name} {found if path.is_dir() else 'is not a kind of file that Spillover opens'}. Name "
        f"an .onnx, .pt2 or .skops file, or a pickle of a whole model. Otherwise: {BUILD_IT}"
    )
