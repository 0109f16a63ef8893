"""A multiple-choice question for each image, which no attack or defence changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Annotated, NamedTuple

from pydantic import Field

from spillover.data.classes import fold
from spillover.models.subjects import Subject
from spillover.support.randomness import Draws
from spillover.support.specs import Seed


@dataclass(frozen=True)
class QuestionSettings:
    choices: Annotated[int, Field(ge=2, le=len(ascii_uppercase))] = 4
    seed: Seed = 0
    question: str = "What is this a photo of?"
    classes: str | None = None
    """`imagenet`, or a file with a name on each line, in place of the data's."""


class Question(NamedTuple):
    text: str
    options: Sequence[str]
    """The words for each class on offer, in the order of their letters."""


def offered(subject: Subject, words: Sequence[str], settings: QuestionSettings) -> list[int]:
    """Its true class, its target class if it has one, and others, in an order drawn from its id."""
    draws = Draws.for_images(settings.seed, [subject.id]).fork("choices")
    chosen = [subject.label]
    if subject.target not in (None, subject.label):
        chosen.append(subject.target)
    # Two options with the same words could not be told apart.
    taken = {fold(words[index]) for index in chosen}
    for index in draws.uniform(len(words))[0].argsort(stable=True).tolist():
        if len(chosen) == settings.choices:
            break
        if (name := fold(words[index])) not in taken:
            chosen.append(index)
            taken.add(name)
    return [chosen[place] for place in draws.uniform(len(chosen))[0].argsort(stable=True).tolist()]


def question_on(options: Sequence[str], settings: QuestionSettings) -> Question:
    """In the form of the multiple-choice data that most such models were tuned on."""
    lines = [
        f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)
    ]
    text = [f"Question: {settings.question}", "Choices:", *lines, "Answer with the letter."]
    return Question("\n".join(text), options)
