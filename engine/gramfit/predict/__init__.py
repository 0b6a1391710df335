"""A fit's predictions for new rows: as an array, as a table, or streamed to a Parquet file."""

from gramfit.predict.calls import Prediction, PredictionOptions
from gramfit.predict.counts import PredictionCounts
from gramfit.predict.reading import NewRows

__all__ = ["NewRows", "Prediction", "PredictionCounts", "PredictionOptions"]
