"""Fetching a task's image, only ever from the Label Studio that the operator configured."""

import asyncio
import base64
from urllib.parse import quote

import httpx

from everseg_core.errors import ParameterError, TooLargeError, UnreadableError
from everseg_service.admission.uploads import Allowance
from everseg_service.settings import Settings

_SECONDS = 30
_MAX_REDIRECTS = 3
_STORAGE_SCHEMES = ("s3://", "gs://", "azure-blob://")


class Fetcher:
    """Downloads the images of one `predict` call."""

    def __init__(self, http: httpx.AsyncClient, settings: Settings, allowance: Allowance) -> None:
        self._http = http
        self._settings = settings
        self._allowance = allowance
        self._headers: dict[str, str] | None = None

    async def image(self, reference: str, task_id: int | None) -> bytes:
        if not self._settings.label_studio_url:
            cause = "to fetch a task's image, start the server with --label-studio-url"
            raise ParameterError(cause, code="foreign_host")
        base = httpx.URL(self._settings.label_studio_url.rstrip("/") + "/")
        try:
            if reference.startswith(_STORAGE_SCHEMES):
                uri = base64.urlsafe_b64encode(reference.encode()).decode()
                reference = f"tasks/{task_id}/presign/?fileuri={uri}"
            # Label Studio keeps its uploads in cloud storage.
            elif reference.startswith("upload/"):
                reference = f"storage-data/uploaded/?filepath={quote(reference)}"
            async with asyncio.timeout(_SECONDS):
                return await self._download(base, base.join(reference))
        except TimeoutError as error:
            raise _failed(f"no image came within {_SECONDS} s") from error
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise _failed(str(error) or type(error).__name__) from error

    async def _download(self, base: httpx.URL, url: httpx.URL) -> bytes:
        for _ in range(_MAX_REDIRECTS + 1):
            if (url.scheme, url.netloc) != (base.scheme, base.netloc):
                cause = f"images are fetched only from the configured host, not {url.host!r}"
                raise ParameterError(cause, code="foreign_host")
            async with self._http.stream("GET", url, headers=await self._sign_in(base)) as answer:
                if not answer.has_redirect_location:
                    return await self._read(answer)
                url = url.join(answer.headers["location"])
        raise _failed("too many redirects")

    async def _read(self, answer: httpx.Response) -> bytes:
        if not answer.is_success:
            hint = "; check --label-studio-token" if answer.status_code in {401, 403} else ""
            raise _failed(f"the answer was {answer.status_code}{hint}")
        if "x-accel-redirect" in answer.headers:
            raise _failed(
                "its files are served by its nginx; give that address as --label-studio-url"
            )
        image, max_bytes = bytearray(), self._settings.limits.max_bytes
        async for chunk in answer.aiter_bytes():
            image += chunk
            if len(image) > max_bytes:
                raise TooLargeError(f"the image is over the limit of {max_bytes / 2**20:g} MiB")
            self._allowance.grow_to(len(image))
        return bytes(image)

    async def _sign_in(self, base: httpx.URL) -> dict[str, str]:
        """Auth headers: a legacy token as it is, or a personal JWT exchanged for a short one."""
        token = self._settings.label_studio_token
        if not token:
            return {}
        if token.count(".") != 2:
            return {"Authorization": f"Token {token}"}
        if self._headers is None:
            answer = await self._http.post(base.join("api/token/refresh/"), json={"refresh": token})
            if not answer.is_success or "access" not in answer.json():
                raise _failed("it refused --label-studio-token")
            self._headers = {"Authorization": f"Bearer {answer.json()['access']}"}
        return self._headers


def _failed(cause: str) -> UnreadableError:
    message = f"the image could not be fetched from Label Studio: {cause}"
    return UnreadableError(message, code="fetch_failed")
