"""What "opens whole" means."""


def assert_holds(now, then):
    """A later release may add fields, and must keep every value."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then
