"""Delete this file once its importers use `Rows`."""

from adclick.report.chart import Rows


class Points:
    sample = Rows
