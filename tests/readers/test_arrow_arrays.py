import numpy as np
import pyarrow as pa
import pytest

from kmx.readers.arrow_arrays import TEXT_TYPE, count_byte_pairs, swap_points_and_commas


@pytest.mark.parametrize("length", [0, 1, 2, 3, 100, 300_001])
def test_byte_pair_count_equals_bytes_count(length):
    for seed in range(20):
        content = np.random.RandomState(seed).choice(list(b"\r\na"), length).astype(np.uint8).tobytes()
        assert count_byte_pairs(content, b"\r\n") == content.count(b"\r\n")


def test_swap_changes_only_points_and_commas():
    cells = ["1.234,5", "", *map(chr, range(1, 300))]
    text = pa.chunked_array([cells[:5], cells[5:]], TEXT_TYPE)[1:]
    expected = [cell.translate(str.maketrans(".,", ",.")) for cell in cells[1:]]
    assert swap_points_and_commas(text).to_pylist() == expected
