"""Reading ahead."""

from types import SimpleNamespace

from spillover.study.units.executors import in_process
from spillover.support.errors import ModelError
from spillover.support.progress import unwatched


def test_each_unit_gets_its_own_reading_and_a_failed_models_units_are_not_read():
    read, ran, failures = [], [], {}

    def unit(number):
        def run(inputs, _advance):
            if 2 <= number < 20:
                raise ModelError("it broke")
            ran.append(inputs)

        culprit = "broken" if 2 <= number < 20 else "sound"
        reading = {"read": lambda: read.append(number) or number}
        return SimpleNamespace(culprit=culprit, weight=1, run=run, **reading)

    with in_process("cpu", read_ahead=True) as execute:
        execute(map(unit, range(22)), unwatched, failures)
    assert (ran, failures) == ([0, 1, 20, 21], {"broken": "it broke"})
    assert read == [0, 1, 2, 3, 20, 21]
