"""`tenantry demo`."""

import signal
from contextlib import suppress


def demo(*, once: bool = False) -> None:
    """Start a hub and three real member clusters, and take a tour.

    Everything runs on loopback in a temporary directory, and is gone after Ctrl-C.

    Example: `tenantry demo --once`

    Parameters
    ----------
    once
        Exit after the tour.
    """
    from tenantry.client.tour import staged_tour

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with staged_tour() as tour:
        tour.run()
        if not once:
            tour.invite()
            with suppress(KeyboardInterrupt):
                while True:
                    signal.pause()
