"""Estimation of k and outlier detection, shared by AdaptiveKMeans and AntKMeans."""
