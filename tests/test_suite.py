import _thread
import subprocess
import sys
import time

import pytest


def test_ctrl_c_is_heard_and_a_hang_would_end(pytestconfig):
    assert float(pytestconfig.getini("timeout")) > 0
    with pytest.raises(KeyboardInterrupt):
        _thread.interrupt_main()
        time.sleep(0.1)


def test_the_same_holds_in_the_background_of_a_script():
    line = '"$0" -m pytest -q -p no:cacheprovider "$1" -k is_heard & wait $!'
    done = subprocess.run(["sh", "-c", line, sys.executable, __file__], capture_output=True)
    assert b"1 passed" in done.stdout
