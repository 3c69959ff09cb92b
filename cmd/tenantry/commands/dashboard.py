"""`tenantry dashboard`: the CLI command that opens the hub's web UI.

It runs a proxy on loopback (`Relay`), which adds the user's credentials to the browser's requests.
"""

from typing import Annotated

from cyclopts import Parameter, validators

from tenantry.commands.access import AS_KUBECTL, HubAccess


async def dashboard(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 0,
    no_browser: bool = False,
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Open the dashboard in a browser, signed in as you. It works until Ctrl-C.

    Example: `tenantry dashboard`

    Parameters
    ----------
    port
        The port to listen on, at 127.0.0.1. By default, a free one.
    no_browser
        Only print the link.
    """
    import webbrowser

    from federation.runtime.tasks import until_signalled
    from tenantry.dashboard.relay import Relay
    from tenantry.server.listening import listen

    def announce(link: str) -> None:
        print(f"{link}\nThe link works once. Press Ctrl-C to stop.", flush=True)
        if not no_browser:
            webbrowser.open(link)

    async with hub.client() as client:
        await until_signalled(Relay(client).serve(listen(f"127.0.0.1:{port}")[1], announce))
