"""The arguments of nonlinear models: their formulas, predictors, parameters and chunks."""
