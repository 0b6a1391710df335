"""A fit as people and programs read it: text, HTML and plain values."""

from gramfit.display.report.html import as_html
from gramfit.display.report.plain import derived_values
from gramfit.display.report.text import as_text

__all__ = ["as_html", "as_text", "derived_values"]
