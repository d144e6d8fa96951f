"""The elastic net: paths of penalised fits, and their cross-validation."""
