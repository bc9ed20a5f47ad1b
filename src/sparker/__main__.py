"""Entry point of ``python -m sparker``."""

from sparker.cli.main import main

if __name__ == "__main__":
    main()
