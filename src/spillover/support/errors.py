"""The two ways in which a command fails, and helpers for their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from traceback import walk_tb
from types import ModuleType

_MOST_CHOICES_LISTED = 24
_PACKAGE_OF = {
    "dask": '"dask[distributed]"',
    "hf": "protobuf sentencepiece transformers",
    "lpips": "torchmetrics",
    "onnx": "onnx onnxruntime",
    "skops": "skops",
}


class InputError(ValueError):
    """Bad input or usage. The message is one paragraph that names the cause and the fix."""


class ModelError(RuntimeError):
    """A model failed during a run. Every other model's results are saved."""


def unknown(kind: str, name: str, choices: Iterable[str], hint: str = "") -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    choices = list(choices)
    sentences = [f"Unknown {kind} {name!r}."]
    by_lower = {choice.lower(): choice for choice in reversed(choices)}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        sentences.append(f"Did you mean {by_lower[nearest[0]]!r}?")
    if 0 < len(choices) <= _MOST_CHOICES_LISTED:
        sentences.append(f"Choose from: {', '.join(choices)}.")
    return InputError(" ".join([*sentences, hint]).strip())


def describe(error: BaseException) -> str:
    """An exception as one line of a message."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | ModelError) else f"{type(error).__name__}: {text}"


def shareable(cause: str) -> str:
    """A failure's cause without its exception's text, which may hold a key or a path."""
    return cause.partition(": ")[0]


def printable(text: str) -> str:
    """Text without the control characters that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


@contextmanager
def blaming_the_model(*, sparing: type[Exception] = InputError) -> Iterator[None]:
    """Turn what a model's own code raises into a `ModelError`."""
    try:
        yield
    except ModelError as error:
        if _is_ours(error):
            raise
        raise ModelError(f"{type(error).__name__}: {describe(error)}") from error
    except (InputError, sparing):
        raise
    except (Exception, SystemExit) as error:
        raise ModelError(describe(error)) from error


def _is_ours(error: BaseException) -> bool:
    """The user's code can raise a `ModelError` too, and its text is not ours to share."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("spillover.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the `{extra}` extra. Run pip install {_PACKAGE_OF[extra]}, or in a "
            f'checkout of Spillover, pip install ".[{extra}]"'
        ) from error
