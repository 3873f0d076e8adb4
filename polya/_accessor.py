"""`df.polya`: each method is the function of the same name, with the frame as its data."""

from types import MethodType

import pandas as pd

import polya


def _method(name: str) -> property:
    return property(lambda accessor: MethodType(getattr(polya, name), accessor._frame), doc=f"See `polya.{name}`.")


@pd.api.extensions.register_dataframe_accessor("polya")
class PolyaAccessor:
    """Models for this frame's counts."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    fit = _method("fit")
    fit_by = _method("fit_by")
    fit_tree = _method("fit_tree")
    shrink = _method("shrink")
    posterior = _method("posterior")
    select_model = _method("select_model")
    compare = _method("compare")
    compare_by = _method("compare_by")
    regress = _method("regress")
    regress_by = _method("regress_by")
    regress_features = _method("regress_features")
    fit_mixture = _method("fit_mixture")
    select_mixture = _method("select_mixture")
