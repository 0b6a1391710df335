"""A fit's predictions for new rows: as an array, as a table, or streamed to a Parquet file."""

from gramfit.predict.calls import predict, predict_table, predict_to
from gramfit.predict.counts import PredictionCounts

__all__ = ["PredictionCounts", "predict", "predict_table", "predict_to"]
