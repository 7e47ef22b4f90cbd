"""One offline page, on which a real graph index passes its unit tests and loses its recall."""

from asktwice.lab.page import Page, write_lab

__all__ = ["Page", "write_lab"]
