import time


def wait_until(condition, timeout_s=120):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_s} s"
        time.sleep(0.02)
    return value
