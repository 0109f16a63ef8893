"""Refusing several values for an option that takes one, since all but the last would be lost."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from spillover.support.errors import InputError


class SingleValues(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(
                    f"{option.opts[0]} takes one value, and was given {count} times. Keep one, or "
                    "run a command for each."
                )
        return super().parse_args(ctx, args)
