"""The method `save`, which every fit and batch has."""

from typing import Any

from ..support.types import FileLike


class Savable:
    """A result that can be written to a file. Its class declares what is `saved`."""

    def save(self: Any, path: FileLike) -> None:
        """Write this fit, without its rows, to a path or a binary file. `fr.load` reads it.

        Later releases read the file too. It holds a JSON description and arrays, and no pickle. If
        saving fails, any earlier file at the path is left whole.

        >>> import io, fastreg as fr
        >>> file = io.BytesIO()
        >>> fr.ols([1, 2, 3], [3, 5, 7]).save(file)
        >>> fr.load(io.BytesIO(file.getvalue())).predict([4]).round(9)
        array([9.])
        """
        from .files import save

        save(self.compact() if hasattr(self, "compact") else self, path)
