"""From a formula and a table to columns that kernels can read. Imported on first use.

    text → grammar → expressions → evaluation → values → model_frame → coding → design

formulaic supplies the grammar, the choice of which factors lose a level, the contrasts and the
stateful transforms. Columns are read, evaluated and coded here, the same way for every library.
A term's code is run by `runs`, and `checks` finds out whether it depends on other rows.
"""


class Instrumented(str):
    """The formula of `iv`, which has a bracket of endogenous terms and their instruments."""


class Binomial(str):
    """The formula of a binomial model, whose response may be `cbind` of counts, or two levels."""
