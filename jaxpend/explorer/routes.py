"""The routes between the page and the library. They are internal, and may change."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from importlib import resources
from pathlib import PurePath

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from jaxpend._arguments import positive_number, real_array
from jaxpend._errors import Error, InputError
from jaxpend.explorer.basins import settled
from jaxpend.explorer.guard import OwnPageOnly, read_object
from jaxpend.explorer.motion import motion, one_pixel
from jaxpend.explorer.tiles import Tiles
from jaxpend.explorer.view import (
    LONGEST_HORIZON,
    SIZES,
    View,
    check_tolerance,
    check_view,
    salvaged,
)
from jaxpend.explorer.wire import Message, line

# Not from `mimetypes`, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def application(home: View, command: Callable[[View], str], worker: Executor) -> Starlette:
    """Return the explorer that opens on `home`. `command` words a view for the command line.

    All computing is done by `worker`, which has one thread: the kernel itself uses every core.
    """
    menu = home.menu
    files = {file.name: file for file in (resources.files("jaxpend.explorer") / "page").iterdir()}

    async def page(request: Request) -> Response:
        name = request.path_params["name"] or "index.html"
        if name not in files:
            raise HTTPException(404, "There is no such page. The explorer is at /.")
        return Response(files[name].read_bytes(), 200, _HEADERS, _TYPES.get(PurePath(name).suffix))

    async def choices(request: Request) -> Response:
        limits = {"home": home.as_json(), "sizes": SIZES, "longest": LONGEST_HORIZON}
        return JSONResponse(menu.as_json() | limits, headers=_HEADERS)

    async def completed_view(request: Request) -> Response:
        view, refusals = salvaged(home, (await read_object(request)).get("view"))
        return JSONResponse({"view": view.as_json(), "refusals": refusals})

    async def tiles(request: Request) -> Response:
        given = await read_object(request)
        asked, known = check_view(menu, given.get("view")), _numbers(given, "known", [0] * 4)

        def messages() -> Iterator[Message]:
            view = settled(asked)
            facts = {key: getattr(view, key) for key in ("zoom", "tol", "horizon", "caution")}
            yield {"type": "begin", "command": command(view), **facts}
            yield from Tiles(view, known)

        return StreamingResponse(_streamed(request, messages(), worker))

    async def swing(request: Request) -> Response:
        given = await read_object(request)
        asked, (x, y) = check_view(menu, given.get("view")), _numbers(given, "at", [0] * 2)
        # A pick keeps the pixel and the tolerance of the view that it was made in.
        pixel = given.get("pixel", (asked.x.high - asked.x.low) / asked.size)
        pixel, tol = positive_number("pixel", pixel), check_tolerance(given.get("tol", asked.tol))

        def messages() -> Iterator[Message]:
            view = settled(asked)._replace(tol=tol)
            facts = {"pixel": pixel, "tol": tol, "command": command(one_pixel(view, x, y))}
            yield motion(view, x, y, pixel) | facts

        return StreamingResponse(_streamed(request, messages(), worker))

    routes = [
        Route("/api/menu", choices),
        Route("/api/view", completed_view, methods=["POST"]),
        Route("/api/tiles", tiles, methods=["POST"]),
        Route("/api/motion", swing, methods=["POST"]),
        Route("/{name:path}", page),
    ]
    handlers = dict.fromkeys((Error, HTTPException, ClientDisconnect), _refuse)
    return Starlette(
        routes=routes, middleware=[Middleware(OwnPageOnly)], exception_handlers=handlers
    )


def _numbers(given: Message, key: str, default: list[float]) -> list[float]:
    numbers = real_array(key, given.get(key, default))
    if numbers.shape != (len(default),):
        raise InputError(f"{key} must be a list of {len(default)} numbers.")
    return numbers.tolist()


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    return JSONResponse({"error": str(error)}, 400)


async def _streamed(
    request: Request, messages: Iterator[Message], worker: Executor
) -> AsyncIterator[bytes]:
    """Yield each message as a line, and compute the next only if the page still listens."""
    while not await request.is_disconnected():
        if not (text := await asyncio.wrap_future(worker.submit(_next_line, messages))):
            return
        yield text


def _next_line(messages: Iterator[Message]) -> bytes:
    try:
        return next(map(line, messages), b"")
    except Error as error:
        return line({"type": "error", "error": str(error)})
    except Exception as error:  # a fault, here or in the user's Python: the page must not wait on
        logging.getLogger("jaxpend").debug("The explorer failed", exc_info=True)
        cause = str(error).partition("\n")[0]
        return line({"type": "error", "error": f"{type(error).__name__}: {cause}"})
