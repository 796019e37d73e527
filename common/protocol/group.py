"""The convergecast: ask several nodes at once and merge what they say."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce

from dkde.common.errors import Error, FormatError, OptionError
from dkde.common.protocol.messages import Failure, Reply, Request
from dkde.common.protocol.node import Cancellation, Node


@dataclass(frozen=True)
class Group:
    """A node made of nodes: the coordinator's children, or a relay's with its `own` shard.

    A member that fails is listed in the reply, for the coordinator to judge.
    """

    name: str
    children: Iterable[Node]  # which may change between requests
    own: Node | None = None

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Ask the members that the request concerns, and merge their replies."""
        if self.own is not None:
            if self.name in request.route:
                cycle = " → ".join((*request.route[request.route.index(self.name) :], self.name))
                raise OptionError(f"the sites form a cycle: {cycle}")
            request = replace(request, route=(*request.route, self.name))
        members = self._members(request)
        if request.rows_wanted:
            request = replace(request, rows_wanted=request.rows_wanted.shared_by(len(members)))
        reply = _ask_all(members, request, cancellation)
        cancellation.check()
        _refuse_double_counts(reply)
        return reply

    def _members(self, request: Request) -> list[Node]:
        own = [self.own] if self.own else []
        children = [child for child in self.children if child.name not in request.skip]
        if not request.sites:
            return own + children
        named = [member for member in own + children if member.name in request.sites]
        if len(named) == len(request.sites):
            return named
        # The others may be below any child.
        return [member for member in own if member in named] + children


def _ask_all(members: list[Node], request: Request, cancellation: Cancellation) -> Reply:
    if len(members) < 2:
        return _ask(members[0], request, cancellation) if members else Reply()
    with ThreadPoolExecutor(len(members), "dkde-ask") as pool:
        replies = pool.map(lambda member: _ask(member, request, cancellation), members)
        try:
            return reduce(Reply.merge, replies)
        except BaseException:
            # Otherwise Ctrl-C would wait for the slowest site.
            cancellation.cancel()
            raise


def _ask(member: Node, request: Request, cancellation: Cancellation) -> Reply:
    try:
        reply = member.ask(request, cancellation)
        try:
            request.question.check(reply.summaries)
        except FormatError as error:
            raise FormatError(f"its reply is malformed: {error}") from None
    except Error as error:
        return Reply(failures=(Failure.of(member.name, error),))
    return reply


def _refuse_double_counts(reply: Reply) -> None:
    for name, count in Counter(site.name for site in reply.sites).items():
        if count > 1:
            raise OptionError(f"site {name} is reached {count} times; give it one parent")
