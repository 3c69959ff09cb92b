"""For tests that need real nodes, or other programs that only the system can supply."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from e2e.harness import Fleet
from testbed import real_node
from testbed.hub import Hub
from testbed.members import Members
from testbed.proxy import FaultProxy


def unless(obstacle):
    if obstacle:
        (pytest.fail if os.environ.get("TENANTRY_REQUIRE_PROGRAMS") else pytest.skip)(obstacle)


@contextmanager
def real_fleet(directory, names, *flags):
    """The fleet, and the process that keeps each of its nodes."""
    unless(real_node.obstacle())
    with ExitStack() as stack:
        bed = stack.enter_context(Members(directory, nodes="real"))
        members = {member.name: member for member in bed.start(names)}
        proxies = {name: stack.enter_context(FaultProxy(it.port)) for name, it in members.items()}
        fleet = Fleet(stack.enter_context(Hub(directory / "hub", *flags)), members, proxies)
        for name in members:
            fleet.join(name)
        yield fleet, bed.real_nodes
