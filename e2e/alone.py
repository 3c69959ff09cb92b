"""For tests that need a hub of their own: the spare member, free for it to take."""

from contextlib import contextmanager

from e2e.harness import Fleet
from sync.kube.objects import CONFIG_MAP
from sync.lifecycle.enrolment import ACCOUNT


@contextmanager
def borrowed(member):
    """Whichever hub it belongs to is forgotten, before and after."""

    def release():
        record = CONFIG_MAP.path(ACCOUNT, "tenantry-system")
        if member.api.find(record):
            member.api.delete(record)

    release()
    try:
        yield member
    finally:
        release()


def fleet_of(hub, member):
    return Fleet(hub, {member.name: member}, {})
