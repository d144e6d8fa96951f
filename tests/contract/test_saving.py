"""Every result can be pickled, and every fit and batch saved. It loads as its compact self."""

import inspect
import pickle

import pytest

import fastreg as fr
from fastreg.models.base_fit import BaseFit
from fastreg.support.saved import declaration_of

from ..helpers.calls import needs
from ..helpers.models import MODELS
from ..helpers.saving import assert_survives
from .answers import ROWS, assert_agree, each_model, fit, numbers, usual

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
    assert declaration and hasattr(cls, "save"), "see 'Saving a result' in docs/developing.md"
    function = fr
    for name in declaration.kind.partition(":")[0].split("."):
        function = getattr(function, name)
    assert callable(function)


@each_model
def test_a_pickle_has_every_number(name):
    result = fit(name, ROWS)
    data, expected = pickle.dumps(result), usual(name)
    assert_agree(numbers(pickle.loads(data)), expected, 0)
    if hasattr(result, "compact"):
        found = numbers(pickle.loads(pickle.dumps(result.compact())))
        assert_agree(found, {member: expected[member] for member in found}, 0)
        assert not found.keys() & {".fitted", ".resid"}
        if isinstance(result, BaseFit):
            with pytest.raises(ValueError, match="compact"):
                _ = result.compact().fitted


@each_model
def test_a_saved_fit_has_every_member_of_the_compact_one(name):
    if hasattr(result := fit(name, ROWS), "save"):
        given = MODELS[name].given(ROWS)
        arguments = needs(result, "predict", given) if hasattr(result, "predict") else {}
        arguments.pop("interval", None)
        assert_survives(result, **arguments)
