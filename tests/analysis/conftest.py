import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def customers(tmp_path, monkeypatch):
    """Clusters of 90, 60 and 30 rows in mixed units, also saved as t.csv in the working directory."""
    monkeypatch.chdir(tmp_path)
    random, group = np.random.RandomState(0), np.repeat([0, 1, 2], [90, 60, 30])
    frame = pd.DataFrame(
        {
            "name": [f"Person {i}" for i in range(180)],
            "age": (np.array([25, 60, 60])[group] + random.normal(0, 2, 180)).round(1),
            "spend": (np.array([300, 300, 900])[group] + random.normal(0, 30, 180)).round(2),
            "visits": (np.array([40, 10, 40])[group] + random.normal(0, 2, 180)).round(1),
            "plan": np.array(["basic", "basic", "gold"])[group],
        }
    )
    frame.to_csv("t.csv", index=False)
    return frame
