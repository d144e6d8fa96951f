"""Every public fit and batch can be saved, and loads as its compact self."""

import inspect

import pytest

import fastreg as fr
from fastreg.support.saved import declaration_of

from ..helpers import calls
from ..helpers.comparisons import quietly
from ..helpers.saving import assert_survives

#: These are not fits, or serve only as the base of others.
NOT_SAVED = {"Bootstrap", "BatchFit"}


def public_classes():
    found = (getattr(package, name) for package in (fr, fr.batch) for name in package.__all__)
    return [cls for cls in found if inspect.isclass(cls) and cls.__name__ not in NOT_SAVED]


def is_fit(cls):
    return "coef" in getattr(cls, "_FIELDS", ()) or hasattr(cls, "predict")


@pytest.mark.parametrize("cls", list(filter(is_fit, public_classes())))
def test_each_public_result_declares_what_is_saved(cls):
    declaration = declaration_of(cls)
    assert declaration and hasattr(cls, "save"), "see 'Saving a result' in docs/architecture.md"
    function = fr
    for name in declaration.kind.partition(":")[0].split("."):
        function = getattr(function, name)
    assert callable(function)


@pytest.mark.parametrize("name", calls.functions())
def test_what_each_call_returns_survives(name):
    call = calls.functions()[name]
    fit = quietly(call)
    if type(fit).__module__.startswith("fastreg.sklearn") or type(fit).__name__ in NOT_SAVED:
        return
    if not is_fit(type(fit)):
        return
    needs = {}
    if hasattr(fit, "predict"):
        needs = calls._needs(name, fit, "predict", inspect.signature(fit.predict).parameters)
        needs.pop("interval", None)
    if isinstance(call.given.get("model"), str):
        needs["new"] = calls.TABLE
    if name == "ar":
        needs["new"] = calls.X
    assert_survives(fit, **needs)
