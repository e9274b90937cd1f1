"""The choice of a representation for `scale="auto"`, from the values alone."""

from kmx.numeric.sampling import sample_by_hash
from kmx.numeric.signals import MIN_SERIES_LENGTH, find_image_width, is_series
from kmx.preprocessing._base import Transformer
from kmx.preprocessing.auto import AutoScaler
from kmx.preprocessing.counts import CountNormalizer, is_count_matrix
from kmx.preprocessing.image import ImageFeatures
from kmx.preprocessing.series import SeriesFeatures
from kmx.records import Dataset

_MIN_ROWS, _MAX_SAMPLE_ROWS = 10, 300
_MAX_MAGNITUDE = 1e100


def select_representation(dataset: Dataset) -> Transformer:
    """Return the unfitted transformer for `dataset`: for images, series or counts, or else one that scales columns."""
    n_rows, n_columns = dataset.X.shape
    if dataset.categories or dataset.coordinate_groups or n_columns < MIN_SERIES_LENGTH or n_rows < _MIN_ROWS:
        return AutoScaler()
    sample = dataset.X[sample_by_hash(dataset.X, _MAX_SAMPLE_ROWS)]
    if not 1 / _MAX_MAGNITUDE < abs(sample).max() < _MAX_MAGNITUDE:
        return AutoScaler()
    if not dataset.is_column_subset and (width := find_image_width(sample)):
        return ImageFeatures(width)
    if not dataset.is_column_subset and is_series(sample):
        return SeriesFeatures()
    return CountNormalizer() if is_count_matrix(sample) and dataset.X.min() >= 0 else AutoScaler()
