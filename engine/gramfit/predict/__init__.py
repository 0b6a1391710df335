"""A fit's predictions for new rows: as an array, as a table, or streamed to a Parquet file."""

from gramfit.predict.calls import Columns, Prediction, PredictionOptions
from gramfit.predict.counts import PredictionCounts

__all__ = ["Columns", "Prediction", "PredictionCounts", "PredictionOptions"]
