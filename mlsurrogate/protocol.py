"""scikit-learn's estimator protocol, derived from the settings. scikit-learn is imported only when it asks."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from inspect import Parameter, Signature
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from .core.choices import check_choice
from .data import SETTING_NAMES, RunOptions, Settings

OPTION_NAMES = tuple(f.name for f in fields(RunOptions))
DEFAULTS = {f.name: f.default for kind in (Settings, RunOptions) for f in fields(kind)}
PARAMETER_NAMES = (*SETTING_NAMES, "n_jobs")  # scikit-learn's users expect this run option among the parameters
BUILD_KEYWORDS = (
    "validation_input_data",
    "validation_output_data",
    "validation_indices",
    "sample_weight",
    "groups",
    "coordinates",
    "gradients",
    "fidelity",
    "write_model_to",
    "checkpoint_address",
    "checkpoint_to_start_build_from",
    "start_build_from_model_number",
    "freeze_structure",
)

Self = TypeVar("Self", bound="Parameters")
Method = TypeVar("Method", bound=Callable[..., Any])


class NotFittedError(ValueError, AttributeError):
    """The estimator has no model yet."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_fitted, self.args  # its joint subclass with scikit-learn's error has no name to be pickled by


class DataConversionWarning(UserWarning):
    """Data was given in another form than expected, and converted."""


def not_fitted(message: str) -> NotFittedError:
    """The error to raise. Where scikit-learn is loaded, its NotFittedError catches it too."""
    exceptions = sys.modules.get("sklearn.exceptions")
    kind = _joint_subclass(exceptions.NotFittedError) if exceptions else NotFittedError
    return kind(message)


@cache
def _joint_subclass(theirs: type) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, theirs), {})


def check_keywords(keywords: dict[str, Any], others: Sequence[str] = ()) -> None:
    """Raise TypeError for a keyword that is no setting. The `others` that the caller takes may be what was meant."""
    for name in keywords:
        if name in BUILD_KEYWORDS:
            raise TypeError(f"{name} belongs to one build and is not a setting; give it to build or fit")
        try:
            check_choice("a keyword", name, [*DEFAULTS, *others])
        except ValueError as error:
            raise TypeError(str(error)) from None


def beside_setting(method: Method) -> Method:
    """Let a method share its name with a setting: reading the name gives the method, and assigning sets the setting."""

    def assign(self: Any, value: Any) -> None:
        vars(self)[method.__name__] = value

    return cast(Method, property(method.__get__, assign, doc=method.__doc__))


if TYPE_CHECKING:  # editors and type checkers take the constructor's keywords from the two records

    @dataclass(frozen=True, eq=False)
    class _Keywords(RunOptions, Settings): ...

else:

    class _Keywords:
        def __init__(self, **settings):
            check_keywords(settings)
            vars(self).update({name: DEFAULTS[name] for name in PARAMETER_NAMES}, **settings)

        __init__.__signature__ = Signature(
            [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
            + [Parameter(name, Parameter.KEYWORD_ONLY, default=DEFAULTS[name]) for name in PARAMETER_NAMES]
        )


class Parameters(_Keywords):
    """Holds settings and run options as attributes, unchecked until a build, as scikit-learn demands."""

    kind: ClassVar[str]
    _requests: Mapping[tuple[str, str], bool | str | None] = MappingProxyType({})  # by method and name of the metadata

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings and `n_jobs`. The other run options are not among them."""
        return {name: vars(self)[name] for name in PARAMETER_NAMES}

    def set_params(self: Self, **settings: Any) -> Self:
        """Change settings or run options for later builds."""
        for name, value in settings.items():
            check_choice("a setting", name, DEFAULTS)
            setattr(self, name, value)
        return self

    def _run_options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in OPTION_NAMES}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "executor"}  # which cannot be pickled

    def __sklearn_clone__(self: Self) -> Self:
        clone = type(self)(**(copy.deepcopy(self.get_params()) | self._run_options()))
        if self._requests:
            clone._requests = self._requests
        return clone

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if self.kind == "classifier":
            return Tags(self.kind, TargetTags(required=True), classifier_tags=ClassifierTags())
        return Tags(self.kind, TargetTags(required=True, multi_output=True), regressor_tags=RegressorTags())

    @property
    def _estimator_type(self) -> str:
        """With `_more_tags`, what scikit-learn before 1.6 reads in the place of `__sklearn_tags__`."""
        return self.kind

    def _more_tags(self) -> dict[str, bool]:
        return {"requires_y": True, "multioutput": self.kind == "regressor"}

    def set_fit_request(self: Self, **requests: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for `sample_weight` or `groups` in `fit`."""
        return self._request("fit", requests, ("sample_weight", "groups"))

    def set_score_request(self: Self, **requests: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for `sample_weight` in `score`."""
        return self._request("score", requests, ("sample_weight",))

    def _request(self: Self, method: str, requests: dict[str, Any], routable: Sequence[str]) -> Self:
        for name, alias in requests.items():
            check_choice(f"metadata for {method}", name, routable)
            self._requests = {**self._requests, (method, name): alias}
        return self

    def get_metadata_routing(self) -> Any:
        """What this estimator asks of scikit-learn's metadata routing."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        undecided = {("fit", "sample_weight"): None, ("score", "sample_weight"): None}
        for (method, name), alias in {**undecided, **self._requests}.items():
            getattr(routing, method).add_request(param=name, alias=alias)
        return routing

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __repr__(self) -> str:
        changed = (
            f"{name}={value!r}" for name, value in self.get_params().items() if repr(value) != repr(DEFAULTS[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"
