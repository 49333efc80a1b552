"""Starting the browser lab."""

import webbrowser
from contextlib import suppress
from threading import Thread

from dynaloop.lab.server import LOOPBACK, listen, serve


def open_lab(port: int, with_browser: bool) -> None:
    with listen(port) as listener, suppress(KeyboardInterrupt):
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        print(f"The lab is at {url} (Ctrl-C stops it)", flush=True)
        if with_browser:  # some browsers do not return until they are closed
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        serve(listener)
