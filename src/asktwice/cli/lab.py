def lab() -> None:
    raise NotImplementedError
