"""Keeping IPython's autoreload from evaluating annotations."""

from contextlib import AbstractContextManager

lazy from IPython.extensions import autoreload

from wad_magic.patches.wrapper import replace_attribute


def patch_autoreload() -> AbstractContextManager[None]:
    """Have autoreload copy a function's `__annotate__` instead of its `__annotations__`.

    Reading `__annotations__` fails for a name that is imported only under `TYPE_CHECKING`.
    """
    attribute_names = [name for name in autoreload.func_attrs if name != "__annotations__"]
    return replace_attribute(autoreload, "func_attrs", [*attribute_names, "__annotate__"])
