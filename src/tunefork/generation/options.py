"""The options that every command which samples text shares."""

from tunefork.runtime.options import OptionGroup


class Sampling(OptionGroup):
    """Applied in the order of `transformers`: penalty, temperature, top-k, top-p. Ties at a cut are all kept."""

    temperature: float = 1.0
    top_p: float = 0.9
    top_k: int = 0
    repetition_penalty: float = 1.0

    @property
    def truncates(self) -> bool:
        return self.top_k > 0 or self.top_p < 1
