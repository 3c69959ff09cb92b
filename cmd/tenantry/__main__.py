"""The entry point of the `tenantry` command."""

import gc


def main() -> None:
    # Reference counting frees nearly everything, so the cycle collector can run far less often
    # than by default. That saves the most time during imports.
    gc.set_threshold(20_000)
    from tenantry.cli import run

    try:
        run()
    finally:
        gc.freeze()  # The process is ending, so skip the last collection.


if __name__ == "__main__":
    main()
