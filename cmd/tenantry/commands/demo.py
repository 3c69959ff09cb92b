"""`tenantry demo`: the CLI command that shows Tenantry at work on throwaway local clusters."""


def demo(*, once: bool = False) -> None:
    """Start a hub and three real member clusters, and take a tour.

    Everything runs on loopback in a temporary directory, and is gone after Ctrl-C.

    Example: `tenantry demo --once`

    Parameters
    ----------
    once
        Exit after the tour.
    """
    from tenantry.client.demo import run_demo

    run_demo(once=once)
