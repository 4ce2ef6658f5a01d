"""`python -m tilewright` runs the command line."""

from tilewright.service.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
