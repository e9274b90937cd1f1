"""The tuning constants of `AutoCluster`."""

from dataclasses import dataclass

type Pair = tuple[float, float]
"""A value for a low effective dimension and one for a high effective dimension."""


@dataclass(frozen=True)
class Settings:
    """The values that were tuned for quality. docs/auto.md defines the terms that the weights multiply."""

    max_axes: tuple[int, int] = (40, 64)
    """Principal axes that are kept: at first, and once the sample has grown for hundreds of clusters."""
    max_neighbors: tuple[int, int] = (15, 35)
    """Neighbors of each row in the first graph and in the half-whitened one."""
    dimension_range: tuple[float, float] = (2.4, 3.1)
    """Effective dimensions between which each `Pair` is interpolated."""
    outlier_factor: float = 3.0
    """Ratio of a row's neighbor distance to that of its neighbors above which the search ignores the row."""
    half_cut_ratio: Pair = (0.25, 0.8)
    """Cut ratio at which a cluster gets half the credit for separation."""
    half_significance: Pair = (4.0, 2.0)
    """Significance of a density mode at which a cluster gets half the credit for persistence."""
    separation_weight: tuple[float, float] = (5.7, 17.3)
    """Where the likelihood covers all of the variance, and where it covers three quarters of it or less."""
    fragmentation_weight: tuple[float, float] = (7.0, 0.0)
    """Interpolated in the same way as `separation_weight`."""
    persistence_weight: float = 14.7
    contrast_weight: Pair = (19.0, 0.0)
    eigengap_weight: Pair = (2.5, 7.2)
    likelihood_weight: Pair = (2.0, 6.0)
    balance_weight: float = 10.7
    parametric_bonus: Pair = (2.0, 0.3)
    """Added for centroids and mixtures, whose boundaries were not fitted to the graph that rates them."""
    temperature: Pair = (2.0, 8.0)
    """The shortfall from the best quality at which a candidate's weight is 1/16."""
    max_separated_cut_ratio: float = 0.15
    """Cut ratio below which clusters are called `separate`."""
    significance_level: float = 0.005
    """The level of each test against a single cluster."""


SETTINGS = Settings()
