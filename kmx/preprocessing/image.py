"""Features of rows that hold the pixels of a grayscale image."""

from dataclasses import dataclass, replace
from functools import partial

from kmx.errors import KmxError
from kmx.numeric.signals import MIN_IMAGE_SIDE, compute_image_features, map_blocks
from kmx.parameters import PositiveInt
from kmx.preprocessing._base import Transformer
from kmx.records import Dataset


@dataclass(eq=False)
class ImageFeatures(Transformer):
    """Replace pixels, stored in lines of `width`, by histograms of edge directions that tolerate shifts and light."""

    width: PositiveInt = 28

    def fit(self, dataset: Dataset) -> None:
        self.height_, remainder = divmod(dataset.X.shape[1], self.width)
        if dataset.categories or remainder or min(self.height_, self.width) < MIN_IMAGE_SIDE:
            problem = (
                f"The step 'image' requires numeric columns that form at least {MIN_IMAGE_SIDE} lines of at least "
                f"{MIN_IMAGE_SIDE} pixels; got {dataset.X.shape[1]} columns and width={self.width}."
            )
            raise KmxError(problem, "Set width to the number of pixels in a line.")

    def transform(self, dataset: Dataset) -> Dataset:
        X = map_blocks(partial(compute_image_features, width=self.width), dataset.X)
        return replace(dataset, X=X, feature_names=(), column_types={})

    def describe_fit(self) -> str:
        return f"Read each row as an image of {self.width} x {self.height_} pixels and compared edge directions."


TRANSFORMER = ImageFeatures
