"""How an argument is refused here."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
