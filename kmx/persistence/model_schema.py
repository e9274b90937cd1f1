"""Version 3 of the saved model: every stored key, with the state of each transformer and predictor.

The keys are the format. Changing one requires a new version and a migration in `model_file`.
"""

from typing import Any, TypedDict

from kmx.persistence.state import MAX_COORDINATE, Array, Nested, Schema, Value, make_list_parser

FORMAT = "kmx-model"
VERSION = 3

# The values of the key `rule`.
NATIVE_PREDICTOR = "algorithm"
MIXTURE = "mixture"
NEAREST_CENTER = "nearest centre"
NEAREST_ROW = "nearest row"


class ReadingDocument(TypedDict):
    """The options that the training file was read with."""

    mixed: bool
    missing: Any
    decimal: Any


class TransformerDocument(TypedDict):
    step: str
    """A key of TRANSFORMER_SCHEMAS."""
    params: dict[str, Any]
    fitted: dict[str, Any]


class PredictorDocument(TypedDict):
    """What labels a preprocessed row."""

    algorithm: str
    parameters: dict[str, Any]
    rule: str
    state: dict[str, Any]
    """Follows ALGORITHM_SCHEMAS[algorithm] if `rule` is NATIVE_PREDICTOR, and otherwise SURROGATE_SCHEMAS[rule]."""
    own_numbers: list[int]
    """The predictor's label for each cluster."""


class SplitDocument(PredictorDocument):
    clusters: list[int]
    """The number of each part. The first is that of the divided cluster."""


class DistributionDocument(TypedDict):
    """One feature of a sample of `n_rows` training rows."""

    n_rows: int
    n_observed: int
    thresholds: list[float]
    counts: list[int]
    """The rows at or below each threshold; for a categorical feature, the rows of each level."""


class SummaryDocument(TypedDict):
    """The statistics of the training rows that confidence, drift and explanations need."""

    n_rows: int
    sizes: list[int]
    prototypes: dict[str, Any]
    """Follows PROTOTYPES."""
    typical_values: list[list[float | None]]
    """For each prototype and feature, in the file's units."""
    distributions: list[DistributionDocument]


class ModelDocument(PredictorDocument):
    """The top-level keys. Those of FEATURES and of `FeatureSchema.dump_fields` are stored beside them."""

    format: str
    version: int
    kmx: str
    converged: bool | None
    holds_rows: bool
    agreement: float
    """The fraction of the training rows that get their cluster: 1 unless `--no-rows` required an approximation."""
    descriptions: list[str]
    names: list[str]
    """The user's name for each cluster, or an empty string."""
    reading: ReadingDocument
    fills: dict[str, list[float]]
    """The imputation value of each feature, under `mean` and `median`."""
    preparation: list[TransformerDocument]
    splits: list[SplitDocument]
    """Applied in order to the labels of the top-level predictor."""
    summary: SummaryDocument | None
    """None in a model that was migrated from version 1 or 2."""
    exceptions: dict[str, int]
    """The cluster of each training row that the predictor mislabels, by the row's hexadecimal hash."""
    reach: dict[str, Any] | None
    """Follows OUTLIER_BOUNDARY; None if the predictor detects outliers itself."""


def _define_coordinates(attribute: str, *dimensions: str) -> Array:
    return Array(attribute, dimensions, max_magnitude=MAX_COORDINATE)


def _define_column_array(attribute: str, dtype: type = float) -> Array:
    return Array(attribute, ("features",), dtype, is_tagged=True)


_parse_integers, _parse_floats, _parse_strings = make_list_parser(int), make_list_parser(float), make_list_parser(str)

FEATURES: Schema = {
    "features": Value("features", _parse_strings),
    "positions": Value("positions", _parse_integers),
    "n_columns": Value("n_columns", int),
    "has_header": Value("has_header", bool),
    "units": Value("units", _parse_strings),
    "feature_lows": Value("minima", _parse_floats),
    "feature_highs": Value("maxima", _parse_floats),
    "levels": Value("levels", make_list_parser(_parse_strings)),
    "missing_codes": Value("missing_codes", make_list_parser(_parse_floats)),
}
FEATURE_VECTOR = _define_coordinates("", "features")
OUTLIER_BOUNDARY: Schema = {
    "means": Array("centroids", ("clusters", "features")),
    "radius": Value("radius", float),
}
PROTOTYPES: Schema = {
    "points": _define_coordinates("points", "prototypes", "features"),
    "labels": Array("labels", ("prototypes",), int, 2**31),
    "variance": Value("variance", float),
}

_SCALER: Schema = {"offset_": _define_column_array("offset_"), "factor_": _define_column_array("scale_")}
_ENCODER: Schema = {
    "columns_": Value("columns_", _parse_integers),
    "levels_": Value("levels_", make_list_parser(_parse_integers)),
    "shares_": Value("frequencies_", make_list_parser(_parse_floats)),
    "names_": Value("columns_text_", str),
}
TRANSFORMER_SCHEMAS: dict[str, Schema] = {
    "auto": {
        "offset_": _define_column_array("offset_"),
        "unit_": _define_column_array("scale_"),
        "middle_": _define_column_array("mean_"),
        "factor_": _define_column_array("multiplier_"),
        "is_logged_": _define_column_array("is_log_scaled_", bool),
        "is_tamed_": _define_column_array("is_standardized_", bool),
        "encode_": Nested("encoder", _ENCODER),
        "says_": Array("feature_weights_", ("encoded features",), is_tagged=True),
        "sentence_": Value("description_", str),
    },
    "coordinates": {
        "cyclic_columns": Value("cyclic_columns_", _parse_integers),
        "periods": Value("periods_", _parse_floats),
        "location_columns": Value("location_columns_", make_list_parser(_parse_integers)),
        "centers": Value("centers_", make_list_parser(_parse_floats)),
        "description": Value("description_", str),
    },
    "counts": {"total": Value("total_", float)},
    "encode": _ENCODER,
    "fill": {
        "values_": _define_column_array("statistics_"),
        "n_filled_": Value("n_imputed_", int),
        "columns_": Value("columns_text_", str),
    },
    "image": {"height": Value("height_", int)},
    "impute": {
        "centers": Array("centers_", ("features",)),
        "scales": Array("scales_", ("features",)),
        "prototypes": Array("prototypes_", ("prototypes", "features")),
        "description": Value("description_", str),
    },
    "log": {
        "unit_": _define_column_array("scale_"),
        "is_positive_": _define_column_array("is_positive_", bool),
        "is_number_": _define_column_array("is_numeric_", bool),
    },
    "minmax": _SCALER,
    "pca": {
        "mean_": _define_column_array("mean_"),
        "axes_": Array("components_", ("components", "features"), is_tagged=True),
        "spreads_": Array("scale_", ("components",), is_tagged=True),
        "share_": Value("explained_variance_fraction_", float),
    },
    "robust": _SCALER,
    "series": {"multipliers": Array("multipliers_", ("series features",))},
    "weight": {"multipliers_": _define_column_array("multipliers_")},
    "zscore": _SCALER,
}

_CENTERS: Schema = {"cluster_centers": _define_coordinates("cluster_centers_", "clusters", "features")}
ALGORITHM_SCHEMAS: dict[str, Schema] = {
    "adaptive-sa-kmeans": _CENTERS,
    "ant-kmeans": _CENTERS,
    "ap": _CENTERS,
    "auto": {
        "origin": Array("origin", ("features",)),
        "unit": Array("scale", ()),
        "axes": Array("axes", ("features", "axes")),
        "weights": Array("coefficients", None),
        "anchors": Array("prototypes", ("prototypes", "axes")),
        "clusters": Array("labels", ("prototypes",), int, 2**31),
        "reaches": Array("outlier_radii", ("prototypes",)),
    },
    "fcm": _CENTERS,
    "kmeans": _CENTERS,
    "kmedoids": _CENTERS,
    "sa-kmeans": _CENTERS,
    "svd-sap": {
        **_CENTERS,
        "components": _define_coordinates("components_", "components", "features"),
        "mean": _define_coordinates("mean_", "features"),
    },
}
"""An algorithm that is not listed is saved as a surrogate predictor."""

_NEAREST_NEIGHBOR: Schema = {
    "points": _define_coordinates("prototypes", "prototypes", "features"),
    "labels": Array("labels", ("prototypes",), int, 2**31),
}
SURROGATE_SCHEMAS: dict[str, Schema] = {
    MIXTURE: {
        "weights": _define_coordinates("weights", "components"),
        "means": _define_coordinates("means", "components", "features"),
        "roots": Array("precision_factors", None, max_magnitude=MAX_COORDINATE),
    },
    NEAREST_CENTER: _NEAREST_NEIGHBOR,
    NEAREST_ROW: _NEAREST_NEIGHBOR,
}
