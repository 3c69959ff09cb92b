"""The entry point."""

import gc


def main() -> None:
    # Nearly all is freed by reference counting, so the collector's default pace only wastes time,
    # above all during imports.
    gc.set_threshold(20_000)
    from tenantry.cli import run

    try:
        run()
    finally:
        gc.freeze()  # The process ends, so nothing is worth collecting.


if __name__ == "__main__":
    main()
