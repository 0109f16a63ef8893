"""ResNets for 32 pixels, from He et al., "Deep Residual Learning for Image Recognition"."""

from collections import OrderedDict

from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck

# The blocks of each stage. Those with three stages are the narrow ones of the paper's section 4.2.
DEPTHS = {
    20: (3, 3, 3),
    32: (5, 5, 5),
    44: (7, 7, 7),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def cifar_resnet(depth: int, classes: int) -> nn.Sequential:
    """A 3×3 stem with no pooling, then stages of which all but the first halve the image."""
    block = Bottleneck if depth >= 50 else BasicBlock
    first = channels = 16 if len(DEPTHS[depth]) == 3 else 64
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, first, 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(first),
        relu=nn.ReLU(inplace=True),
    )
    for stage, count in enumerate(DEPTHS[depth]):
        width, blocks = first * 2**stage, []
        for place in range(count):
            stride, outputs = 2 if stage and not place else 1, width * block.expansion
            blocks.append(block(channels, width, stride, _shortcut(channels, outputs, stride)))
            # Each block starts as its shortcut, so that depth does not slow the first epochs.
            nn.init.zeros_(getattr(blocks[-1], "bn3", blocks[-1].bn2).weight)
            channels = outputs
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    layers.update(
        avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, classes)
    )
    return nn.Sequential(layers)


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module | None:
    if inputs == outputs and stride == 1:
        return None
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
