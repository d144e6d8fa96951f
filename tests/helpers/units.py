"""A stand-in for pint, which the tests do not install."""

import numpy as np


class Unit(str):
    def __format__(self, _):
        return str(self)


class Quantity:
    """The part of pint's array that fastreg uses."""

    SIZES = (("m", "length", 1), ("km", "length", 1e3), ("s", "time", 1), ("ms", "time", 1e-3))

    def __init__(self, magnitude, units):
        self._magnitude, self.units = np.asarray(magnitude), Unit(units)
        self._kind, self._size = next(row[1:] for row in self.SIZES if row[0] == units)

    magnitude = property(lambda self: self._magnitude)

    ndim = property(lambda self: self._magnitude.ndim)

    shape = property(lambda self: self._magnitude.shape)

    def __len__(self):
        return len(self.magnitude)

    def is_compatible_with(self, units):
        return self._kind == Quantity([], units)._kind

    def to(self, units):
        return Quantity(self.magnitude * self._size / Quantity([], units)._size, units)
