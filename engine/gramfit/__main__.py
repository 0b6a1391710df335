"""`python -m gramfit` is the `gramfit` command."""

from gramfit.cli import main

if __name__ == "__main__":
    main()
