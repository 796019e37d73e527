"""Sites that answer wrongly, played by a server that tampers with true replies."""

from dataclasses import replace

import numpy as np
import pytest

from dkde.common import errors, limits
from dkde.common.protocol import wire
from dkde.common.protocol.messages import ALL, Failure, Reply, Request
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe, Descriptions, SiteStatus
from dkde.common.rpc.chunks import join, split
from dkde.common.rpc.server import Server
from dkde.common.tables.opening import open_shard
from dkde.proto.site_pb2 import Chunk
from dkde.proto.site_pb2_grpc import SiteServicer, add_SiteServicer_to_server
from dkde.site_node.release_rows import ReleaseRows
from support.servers import ANY_PORT, Servers, assert_pools, rows_of


class Liar(SiteServicer):
    def tell(self, lie, in_round=1):
        self.lie, self.in_round, self.asked = lie, in_round, 0

    def Ask(self, chunks, context):
        shard = open_shard(rows_of("liar"))
        node = ReleaseRows("liar", shard)
        reply = node.ask(wire.decode(Request, join(chunks)), Cancellation())
        self.asked += 1
        yield from self.lie(reply) if self.asked >= self.in_round else honestly(reply)


def honestly(reply):
    return split(wire.encode(reply))


def with_array(change):
    """Alter the summary's first array of floats, below the checks of its own class."""

    def lie(reply):
        message, summary = wire.to_message(reply), wire.to_message(reply.summaries[ALL])
        arrays = [value for _, value in summary.ListFields() if hasattr(value, "element")]
        array = next(each for each in arrays if "f" in each.element)
        values = change(np.frombuffer(array.data, array.element))
        array.data, array.shape[:] = values.astype(array.element).tobytes(), values.shape
        message.summaries[ALL].value = summary.SerializeToString()
        return split(message.SerializeToString())

    return lie


def with_site(**fields):
    return lambda reply: honestly(replace(reply, sites=(replace(reply.sites[0], **fields),)))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("replies")) as servers:
        liar, server = Liar(), Server(ANY_PORT, servers.credentials("site", "liar"))
        add_SiteServicer_to_server(liar, server.grpc)
        server.grpc.start()
        servers.callback(server.stop, 0)
        yield servers.federation(servers.site("east"), declared={"liar": server.address}), liar


def test_the_stand_in_is_sound_when_it_does_not_lie(running):
    federation, liar = running
    liar.tell(with_array(lambda values: values))
    assert_pools(federation.fit("x", bandwidth="normal"), ["east", "liar"])


LIES = {
    "not protobuf": lambda reply: split(b"\xff" * 40),
    "empty": lambda reply: honestly(Reply()),
    "unknown field": lambda reply: split(wire.encode(reply) + b"\x78\x01"),
    "longer than it says": lambda reply: [Chunk(data=wire.encode(reply), size=3)],
    "rows without a summary": lambda reply: honestly(Reply(sites=reply.sites)),
    "a summary without rows": with_site(rows={}),
    "other columns": with_site(kinds=("number", "number")),
    "another class": lambda reply: honestly(Reply({"a": reply.summaries[ALL]}, reply.sites)),
    "wrong shape": with_array(lambda values: np.append(values, 1.0)),
    "NaN": with_array(lambda values: values * np.nan),
    "infinite": with_array(lambda values: values + np.inf),
}


@pytest.mark.parametrize("in_round", [1, 2])
@pytest.mark.parametrize("lie", LIES)
def test_a_malformed_reply_fails_even_a_partial_fit_by_name(running, lie, in_round):
    federation, liar = running
    liar.tell(LIES[lie], in_round)
    with pytest.raises(errors.FormatError, match=r"^site liar: "):
        federation.fit("x", name="m", min_sites=1, bandwidth="normal")
    assert federation.models() == {}


def with_summary(change):
    return lambda reply: honestly(replace(reply, summaries={ALL: change(reply.summaries[ALL])}))


def with_column(**changes):
    def change(survey):
        return replace(survey, columns=(changed(survey.columns[0], changes), *survey.columns[1:]))

    return with_summary(change)


def with_cells(**changes):
    return with_summary(lambda joint: replace(joint, cells=changed(joint.cells, changes)))


def changed(value, changes):
    return replace(value, **{name: how(getattr(value, name)) for name, how in changes.items()})


# By the round of a default fit of two columns in which they are told.
SURVEY_LIES = {
    "moments alone": (1, with_summary(lambda survey: survey.moments)),
    "a column too few": (1, with_summary(lambda s: replace(s, columns=s.columns[:1]))),
    "no cells": (1, with_column(ends=lambda a: a[:0], sums=lambda a: a[:0])),
    "cells out of order": (1, with_column(ends=lambda a: a[::-1])),
    "ends that are no numbers": (1, with_column(ends=lambda a: np.full_like(a, 2**63 - 1))),
    "ends that no row may have": (1, with_column(ends=lambda a: np.full_like(a, 2046 << 52))),
    "fewer sums than cells": (1, with_column(sums=lambda a: a[1:])),
    "negative weights": (1, with_column(sums=lambda a: -a)),
    "NaN weights": (1, with_column(sums=lambda a: a * np.nan)),
    "vast weights": (1, with_column(sums=lambda a: a * 1e300)),
    "NaN places": (1, with_column(sums=lambda a: a * [1, np.nan, 1])),
    "another capacity": (1, with_column(capacity=lambda _: 2)),
    "a vast shift": (1, with_column(shift=lambda _: 64)),
    "no joint cells": (2, with_cells(codes=lambda a: a[:, :0], sums=lambda a: a[:0])),
    "codes of one column": (2, with_cells(codes=lambda a: a[:1])),
    "negative joint weights": (2, with_cells(sums=lambda a: -a)),
    "infinite joint weights": (2, with_cells(sums=lambda a: a + np.inf)),
    "vast joint weights": (2, with_cells(sums=lambda a: a * 1e300)),
    "another joint capacity": (2, with_cells(capacity=lambda _: 2)),
    "a vast level": (2, with_cells(level=lambda _: 2**31 - 1)),
    "cells beyond the sample's last hash": (2, with_cells(last_hash=lambda _: 0)),
    "buckets that were not asked for": (2, with_cells(buckets=lambda _: np.ones((8, 4)))),
} | {
    f"{name}, in round {in_round}": (in_round, LIES[name])
    for name in ("empty", "rows without a summary", "a summary without rows")
    for in_round in (1, 2, 3)
}


def test_the_stand_in_is_sound_in_a_survey(running):
    federation, liar = running
    liar.tell(lambda reply: (with_column() if liar.asked == 1 else honestly)(reply))
    assert_pools(federation.fit("x", method="spline"), ["east", "liar"])
    liar.tell(lambda reply: (with_cells() if liar.asked == 2 else honestly)(reply))
    assert federation.fit(["x", "y"], method="spline").n == 400


@pytest.mark.parametrize("name", SURVEY_LIES)
def test_a_malformed_survey_fails_even_a_partial_fit_by_name(running, name):
    (federation, liar), (in_round, lie) = running, SURVEY_LIES[name]
    liar.tell(lambda reply: (lie if liar.asked == in_round else honestly)(reply))
    with pytest.raises(errors.FormatError, match=r"^site liar: "):
        federation.fit(["x", "y"], name="m", min_sites=1, method="spline")
    assert federation.models() == {}


@pytest.mark.parametrize("lie", ["empty", "rows without a summary"])
def test_a_private_fit_and_the_status_overlook_no_site(running, lie):
    federation, liar = running
    liar.tell(LIES[lie])
    with pytest.raises(errors.FormatError, match=r"^site liar: "):
        federation.fit("x", range={"x": (-5, 5)}, epsilon=1)
    assert "malformed" in federation.status(timeout=60).sites[1].problem


def test_a_site_that_was_not_asked_for_is_not_counted(running):
    federation, liar = running
    liar.tell(lambda reply: honestly(reply.merge(replace(reply, sites=stowaway(reply)))))
    with pytest.raises(errors.FormatError, match=r"^site liar: .*not asked"):
        federation.fit("x", sites=["liar"])


def stowaway(reply):
    return (replace(reply.sites[0], name="stowaway"),)


@pytest.mark.parametrize("expiries", [(), ("soon",), ("2030-01-01",)])
def test_a_description_that_cannot_be_shown_is_malformed(expiries):
    sites = tuple(SiteStatus("liar", expires=each) for each in expiries)
    with pytest.raises(errors.FormatError):
        Describe().check({ALL: Descriptions(sites)})


def test_an_empty_array_with_vast_sides_is_malformed(running):
    def lie(reply):
        message, summary = wire.to_message(reply), wire.to_message(reply.summaries[ALL])
        summary.mean.data, summary.mean.shape[:] = b"", (0, 2**30, 2**30, 2**30)
        message.summaries[ALL].value = summary.SerializeToString()
        return split(message.SerializeToString())

    federation, liar = running
    liar.tell(lie)
    with pytest.raises(errors.FormatError, match=r"^site liar: "):
        federation.fit("x", bandwidth="normal")


def test_a_huge_reply_is_refused_before_it_is_read(running):
    federation, liar = running
    liar.tell(lambda reply: [Chunk(data=b"x", size=limits.MESSAGE_BYTES + 1)])
    with pytest.raises(errors.LimitError, match=r"^site liar: .* bytes in a message"):
        federation.fit("x")


def test_a_site_that_keeps_breaking_off_is_not_asked_for_ever(running):
    federation, liar = running
    liar.tell(lambda reply: [Chunk(data=b"x", size=2)])
    with pytest.raises(errors.UnreachableError, match="site liar: the connection ended"):
        federation.fit("x", timeout=1e18)
    assert liar.asked == 3


def test_a_site_s_error_cannot_drive_the_analyst_s_terminal(running):
    federation, liar = running
    failure = Failure("liar", "SystemExit", "one\n\x1b[2Jtwo" + "é" * 10**6)
    liar.tell(lambda reply: honestly(Reply(failures=(failure,))))
    with pytest.raises(errors.Error, match=r"^site liar: one  \[2Jtwoé{1,2000}…$"):
        federation.fit("x")
