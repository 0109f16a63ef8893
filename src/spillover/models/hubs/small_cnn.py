"""A small convolutional network, for training from scratch on small images."""

from torch import nn

_HALVINGS = 3


def small_cnn(widths: tuple[int, ...], classes: int) -> nn.Sequential:
    """Blocks of convolution, batch norm and ReLU; the first three halve the image."""
    layers: list[nn.Module] = []
    for depth, (inputs, outputs) in enumerate(zip((3, *widths), widths, strict=False)):
        stride = 2 if depth < _HALVINGS else 1
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * widths[-1], classes)
    )
