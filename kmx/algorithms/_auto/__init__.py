"""The stages of `AutoCluster`. `procedure.py` runs them, and docs/auto.md explains them."""
