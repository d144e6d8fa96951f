"""How much each row matters to a fit."""
