"""Networks that users name as `backbone=FILE.py:NAME`."""

from torch import nn

from pc_osal.errors import InputError
from pc_osal.runtime.user_code import compute_source_digest, load_definition


class CustomNetwork:
    """A factory of the user's network. Constructing it executes the file, once."""

    def __init__(self, reference: str) -> None:
        self.reference = reference
        self.digest = compute_source_digest(reference)
        self._create = load_definition("backbone", reference, nn.Module, allow_function=True)

    def __call__(self, output_count: int) -> nn.Module:
        try:
            network = self._create(output_count)
        except TypeError as error:
            raise InputError(
                f"backbone={self.reference} must take one argument, the output count: {error}"
            ) from error
        if not isinstance(network, nn.Module):
            raise InputError(
                f"backbone={self.reference} returned a {type(network).__name__}; expected an "
                "nn.Module."
            )
        return network
