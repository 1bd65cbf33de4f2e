"""What `score`, `compare` and `evaluate pairs` do alike with their arguments."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tunefork.api.calls import settings
from tunefork.runtime.errors import TuneforkError, flag

if TYPE_CHECKING:
    from tunefork.language_modeling.scorer import Settings

Method: TypeAlias = Literal["auto", "causal", "pll", "pll-word", "masked", "cover"]

_ONLY_FOR = {
    "passes": "cover",
    "repeats": "masked",
    "mask_rate": "masked",
    "random_rate": "masked",
    "keep_rate": "masked",
}


def method_settings(arguments: Mapping[str, Any]) -> "Settings":
    from tunefork.language_modeling.masking import Masking
    from tunefork.language_modeling.methods import choose_method
    from tunefork.language_modeling.scorer import Settings

    method = choose_method(arguments["model"], arguments["method"])
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, needed in _ONLY_FOR.items():
        if name in given and method != needed:
            raise TuneforkError(
                f"{flag(name)} has no effect under {method}", f"Add --method {needed}, or leave it out."
            )
    return settings(Settings, given, method=method, masking=settings(Masking, given))
