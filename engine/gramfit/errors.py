"""The errors that a user's input can cause. Each message gives the cause, then the remedy."""


class GramfitError(Exception):
    """Base of every error that a user's input can cause."""

    def __init__(self, *args: object, column: str | None = None) -> None:
        """`column` names a source's column, if the others can be read without it."""
        super().__init__(*args)
        self.column = column


class FormulaError(GramfitError):
    """A formula, an expression or an option cannot be understood, or does not suit the columns."""


class SourceError(GramfitError):
    """A source cannot be found or read."""


class DataError(GramfitError):
    """The rows hold a value that cannot be fitted, or are too few."""


class UnknownLevelError(DataError):
    """A prediction met a level that the fit never saw."""


class StateError(GramfitError):
    """A state cannot be loaded, saved, merged or subtracted."""


class LimitError(GramfitError):
    """The job is past one of the stated limits."""
