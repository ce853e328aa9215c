"""How a module supplies its own bound, for a part that need not or cannot be traced."""

from collections.abc import Callable

from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

Rule = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def vouched(compute: Callable[[], Tensor], inner: Tensor, rule: Rule) -> Tensor:
    """Returns `compute()`, which may do anything, and promises that it lies within `rule(lower, upper)` whenever
    `inner` lies between those two.

    The rule gets a batch of bounds on `inner`, and returns a lower and an upper bound that broadcast to the result.
    It must hold in exact arithmetic. A few roundings on each side are allowed for.
    """
    if has_torch_function((inner,)):
        seen: Tensor = handle_torch_function(vouched, (inner,), compute, inner, rule)
        return seen
    return compute()
