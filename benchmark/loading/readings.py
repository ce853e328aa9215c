"""The error for a model or checkpoint that can be read in two ways."""

from oodarena.base.errors import InputError


class TwoReadings(InputError):
    """`first` holds the options for the reading that releases up to 0.3.0 took unasked, so that their runs verify."""

    def __init__(self, message: str, **first: str) -> None:
        super().__init__(message)
        self.first = first
