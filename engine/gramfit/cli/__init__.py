"""The `gramfit` command. Nothing slow is imported until the arguments have been understood."""

from gramfit.cli.process import main, run

__all__ = ["main", "run"]
