import dataclasses
import importlib
import pkgutil

import numpy as np
import pytest

import dkde.common
from dkde.common.errors import FormatError
from dkde.common.protocol import wire
from dkde.common.protocol.messages import ALL, Request, Summarise
from dkde.common.protocol.selection import Condition, Interval, Selection
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.moments import Measure

SELECTION = Selection(("a",), "w", None, (Condition("a", ">", "1"),), {"a": Interval(0, 9)})
REQUEST = Request(Summarise(SELECTION, {ALL: Measure()}, 2**63), "ann", ("west",))


def test_a_value_comes_back_equal():
    assert wire.decode(Request, wire.encode(REQUEST)) == REQUEST


def test_each_message_has_the_fields_of_its_dataclass():
    compared = 0
    for found in pkgutil.walk_packages(dkde.common.__path__, "dkde.common."):
        for name, kind in vars(importlib.import_module(found.name)).items():
            if isinstance(kind, type) and dataclasses.is_dataclass(kind) and wire.travels(kind):
                in_message = set(wire.message_class(kind.__name__).DESCRIPTOR.fields_by_name)
                assert {field.name for field in dataclasses.fields(kind)} == in_message, name
                compared += 1
    assert compared > 30


def test_an_unknown_field_is_refused_unless_it_is_ignorable():
    with pytest.raises(FormatError, match=r"field 15 of Selection.*upgrade"):
        wire.decode(Selection, wire.encode(SELECTION) + b"\x78\x01")
    field_100 = b"\xa0\x06\x01"
    assert wire.decode(Selection, wire.encode(SELECTION) + field_100) == SELECTION


def test_an_unknown_recipe_is_refused():
    with pytest.raises(FormatError, match=r"'Wavelet'.*upgrade"):
        wire.decode(Request, wire.encode(REQUEST).replace(b"Measure", b"Wavelet"))


@pytest.mark.parametrize(
    "edit",
    [
        lambda array: array.shape.append(10**9),
        lambda array: setattr(array, "element", "O"),
        lambda array: setattr(array, "element", "<i8"),
    ],
)
def test_a_malformed_array_is_refused(edit):
    message = wire.to_message(Bins.dense(np.ones(3)))
    edit(message.weights)
    with pytest.raises(FormatError, match="array"):
        wire.decode(Bins, message.SerializeToString())
