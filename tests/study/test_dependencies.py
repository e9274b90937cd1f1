import pytest

from kmx.study.dependencies import find_distributions


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        ("numpy", ["numpy"]),
        ("threadpoolctl", ["threadpoolctl"]),
        ("annotated_types", ["annotated-types"]),
        ("sklearn", ["scikit-learn"]),
        ("PIL", ["pillow"]),
        ("uninstalled_package", []),
    ],
)
def test_finds_distribution_of_package(package, expected):
    assert [distribution.name for distribution in find_distributions(package)] == expected
