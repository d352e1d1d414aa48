"""Training and sweeps, on Ray and tracked in MLflow."""
