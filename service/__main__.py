"""`python -m service` is `tilewright`."""

from service.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
