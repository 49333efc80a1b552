"""The lab's routes, and the server that listens for them on loopback."""

import errno
import mimetypes
import socket
from pathlib import Path
from threading import Thread
from typing import Any

import jinja2
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from dynaloop.core.errors import DynaloopError
from dynaloop.core.store import to_json
from dynaloop.lab.exports import zipped
from dynaloop.lab.guard import Guard, problem
from dynaloop.lab.race import Race
from dynaloop.lab.races import RaceGoneError, Races
from dynaloop.lab.setups import Advance, CartSetup, MazeSetup, Stroke, catalogue
from dynaloop.runs.recipe import load_recipe
from dynaloop.runs.result import Result
from dynaloop.runs.run import run_recipe

STATIC = Path(__file__).with_name("static")
PAGES = {"maze": "/", "cart": "/cart/"}
LOOPBACK = "127.0.0.1"

Body = dict[str, Any]


def _json(document: Any) -> Response:
    return Response(to_json(document), media_type="application/json")


def _download(result: Result) -> Response:
    return Response(zipped(result), media_type="application/zip")


def _cart_result(body: Body) -> Result:
    return run_recipe(load_recipe("cart", CartSetup.checked(body).model_dump()))


def _page(lab: str) -> HTMLResponse:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "pages"), autoescape=True
    )
    return HTMLResponse(templates.get_template(f"{lab}.html").render(lab=lab, paths=PAGES))


def create_app(races: Races) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from the web
    app.add_middleware(Guard)

    @app.exception_handler(DynaloopError)
    async def refuse(request: Request, error: DynaloopError) -> Response:
        return problem(410 if isinstance(error, RaceGoneError) else 400, str(error))

    @app.exception_handler(RequestValidationError)
    async def refuse_unreadable(request: Request, error: RequestValidationError) -> Response:
        return problem(400, "The request is not a JSON object. Send one, as application/json.")

    @app.post("/api/cart")
    def cart(body: Body) -> Response:
        result = _cart_result(body)
        return _json({"summary": result.summary, "details": result.details})

    @app.post("/api/cart/export")
    def export_cart(body: Body) -> Response:
        return _download(_cart_result(body))

    @app.post("/api/catalogue")
    def list_choices() -> Response:
        return _json(catalogue())

    @app.post("/api/races")
    def start(body: Body) -> Response:
        race = Race(MazeSetup.checked(body))
        return _json({"frame": race.frame(), "name": races.add(race)})

    @app.post("/api/races/{name}/advance")
    def advance(name: str, body: Body) -> Response:
        asked = Advance.checked(body)
        with races.using(name) as race:
            race.advance(asked.steps)
            return _json(race.frame(asked.explain))

    @app.post("/api/races/{name}/tune")
    def tune(name: str, body: Body) -> Response:
        with races.using(name) as race:
            race.tune(body)
            return _json(race.frame())

    @app.post("/api/races/{name}/paint")
    def paint(name: str, body: Body) -> Response:
        with races.using(name) as race:
            race.paint(Stroke.checked(body))
            return _json(race.frame())

    @app.post("/api/races/{name}/export")
    def export_race(name: str) -> Response:
        with races.using(name) as race:
            result = race.result()
        return _download(result)

    @app.post("/api/races/{name}/close")
    def close(name: str) -> Response:
        races.drop(name)
        return _json({})

    @app.get(PAGES["maze"])
    def maze_page() -> Response:
        return _page("maze")

    @app.get(PAGES["cart"])
    @app.get(PAGES["cart"].rstrip("/"))
    def cart_page() -> Response:
        return _page("cart")

    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which will not run
    app.mount("/", StaticFiles(directory=STATIC))
    return app


def warm_up() -> None:
    """Compile the stories' agents while the user reads the page.

    The others wait until they are chosen: compiling them now would make the first race stutter.
    """
    _cart_result({"updates": 0})
    for story in catalogue()["stories"].values():
        Race(MazeSetup.checked(story["setup"])).advance(1)


def listen(port: int) -> socket.socket:
    """Connections queue from now on, so a browser may be opened at once."""
    if not 0 <= port <= 65535:
        raise DynaloopError(f"There is no port {port}. Give 1 to 65535, or 0 for any free one.")
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        cause = "is in use, perhaps by another lab" if busy else "cannot be opened by this user"
        raise DynaloopError(
            f"Port {port} {cause}. Choose another with --port, or any free one with --port 0."
        ) from error
    # asyncio sets this only on sockets that it made. Without it, each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(listener: socket.socket) -> None:
    """Runs until Ctrl-C."""
    Thread(target=warm_up, daemon=True).start()
    config = uvicorn.Config(create_app(Races()), log_level="warning", ws="none", lifespan="off")
    uvicorn.Server(config).run([listener])
