"""The web page, its static files, and Swagger UI."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

STATIC_DIRECTORY = Path(__file__).parent.parent / "static"
_PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
# After an upgrade, a browser must not combine cached scripts with the new page.
_REVALIDATE = {"Cache-Control": "no-cache"}

router = APIRouter(include_in_schema=False)


class PageFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_REVALIDATE)
        return response


@router.get("/")
async def get_page() -> Response:
    headers = {"Content-Security-Policy": _PAGE_POLICY, **_REVALIDATE}
    return FileResponse(STATIC_DIRECTORY / "index.html", headers=headers)


@router.get("/docs")
async def get_swagger_ui() -> Response:
    return FileResponse(Path(__file__).with_name("swagger.html"), headers=_REVALIDATE)
