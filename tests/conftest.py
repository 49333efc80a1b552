import signal


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and Python then sets no handler for it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
