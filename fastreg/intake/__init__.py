"""The way in: a model's data arguments, checked and joined into rows."""
