"""The names under which the SDK's own classes are recorded do not depend on the layer that they are in."""

import pytest

import stepkeep
from stepkeep._execution.names import Ambiguous
from stepkeep._values.classes import name_of
from stepkeep._values.value import Unfit


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (stepkeep.Decision, "stepkeep._approval:Decision"),
        (stepkeep.Done, "stepkeep._attempt:Done"),
        (stepkeep.NotDone, "stepkeep._failure:NotDone"),
        (stepkeep.StepError, "stepkeep._errors:StepError"),
        (Ambiguous, "stepkeep._names:Ambiguous"),
        (Unfit, "stepkeep._value:Unfit"),
    ],
)
def test_a_class_keeps_its_recorded_name(cls, name):
    assert name_of(cls) == name
