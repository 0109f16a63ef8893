"""The names that `--data` and `--train` take in place of a path."""

from collections.abc import Callable

from spillover.data.imageset import ImageSet
from spillover.data.named.cifar10 import read_cifar10
from spillover.data.named.nips2017 import read_nips2017
from spillover.data.splits import Split

NAMED: dict[str, Callable[[Split, int | None], ImageSet]] = {
    "cifar10": read_cifar10,
    "cifar-10": read_cifar10,
    "nips2017": read_nips2017,
}
