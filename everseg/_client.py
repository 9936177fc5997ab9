"""Segmenting, tagging and teaching through a server."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self
from urllib.parse import quote

from everseg._http import Connection
from everseg._images import ImageLike, to_photo
from everseg._uploads import opened, zipped
from everseg_cascade.classes.names import name_key
from everseg_cascade.errors import Error, NotFoundError, UnavailableError
from everseg_cascade.options import SegmentOptions, TagOptions
from everseg_cascade.results import Segmentation, Tags
from everseg_registry.jobs.job import Job, JobList
from everseg_registry.learn_report import Learning
from everseg_registry.listings import Change, ClassInfo, ClassList, ReleaseInfo, ReleaseList

_POLL_SECONDS = 0.25


class Client:
    """A running `everseg serve`. Threads may share one client.

    `token` is the admin token, and `api_key` is for a server that asks for keys. `timeout` is the
    longest silence, in seconds, within one request. A 503 is tried again up to `retries` times.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        api_key: str | None = None,
        timeout: float | None = 60,
        retries: int = 4,
    ) -> None:
        self._server = Connection(url, token, api_key, timeout, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def segment(
        self,
        image: ImageLike,
        *,
        classes: Sequence[str] = (),
        threshold: float | None = None,
        max_heads: int | None = None,
        fusion: str = "arbiter",
        layer: str | None = None,
        detail: str = "standard",
        release: int | None = None,
    ) -> Segmentation:
        """The masks of the classes in `image`."""
        options = SegmentOptions.checked(
            classes=classes,
            threshold=threshold,
            max_heads=max_heads,
            fusion=fusion,
            layer=layer,
            detail=detail,
        )
        photo, query = to_photo(image), options.model_dump(mode="json") | {"release": release}
        return self._server.ask(
            Segmentation, "POST", "/v1/segment", query=query, content=photo.data
        ).of(photo)

    def tags(
        self,
        image: ImageLike,
        *,
        classes: Sequence[str] = (),
        threshold: float | None = None,
        top_k: int | None = None,
        tagger: str = "default",
        explain: bool = False,
        detail: str = "standard",
        release: int | None = None,
    ) -> Tags:
        """The classes present in `image`; with `top_k` or `classes`, absent ones too."""
        options = TagOptions.checked(
            classes=classes,
            threshold=threshold,
            top_k=top_k,
            tagger=tagger,
            explain=explain,
            detail=detail,
        )
        query = options.model_dump(mode="json") | {"release": release}
        return self._server.ask(Tags, "POST", "/v1/tags", query=query, content=to_photo(image).data)

    def classes(self, *, release: int | None = None) -> list[ClassInfo]:
        """The classes being served, or those of another release, with their cards."""
        return self._server.ask(ClassList, "GET", "/v1/classes", query={"release": release}).classes

    def releases(self, *, last: int | None = None) -> list[ReleaseInfo]:
        """The history, oldest first."""
        return self._server.ask(ReleaseList, "GET", "/v1/releases", query={"last": last}).releases

    def export(self, name: str, *, release: int | None = None) -> bytes:
        """A class's file, ready to `register` elsewhere."""
        path = f"/v1/classes/{self._id_of(name, release)}/file"
        return self._server.send("GET", path, query={"release": release}).content

    def register(
        self,
        file: str | os.PathLike[str] | bytes,
        *,
        layer: str | None = None,
        replace: bool = False,
        note: str = "",
    ) -> Change:
        """Publish a release with this class file added, or as its class's next version."""
        if not isinstance(file, bytes):
            with opened(Path(file)) as stream:
                file = stream.read()
        query = {"layer": layer, "replace": replace, "note": note}
        return self._server.ask(Change, "POST", "/v1/admin/classes", query=query, content=file)

    def remove(self, name: str, *, note: str = "") -> Change:
        """Publish a release without this class."""
        path = f"/v1/admin/classes/{self._id_of(name, None)}"
        return self._server.ask(Change, "DELETE", path, query={"note": note}, repeatable=False)

    def rollback(self, release: int, *, note: str = "") -> Change:
        """Publish an earlier release's contents again."""
        body = {"release": release, "note": note}
        return self._server.ask(Change, "POST", "/v1/admin/rollback", json=body, repeatable=False)

    def submit(
        self,
        dataset: str | os.PathLike[str],
        *,
        classes: Sequence[str] = (),
        split: str | None = None,
        max_images: int | None = None,
        layer: str | None = None,
        replace: bool = False,
        skip_bad: bool = False,
        note: str = "",
    ) -> Job:
        """Upload a labelled folder or zip for the server to learn, with the options of `learn`."""
        fields = {
            "classes": classes if isinstance(classes, str) else list(classes),
            "split": split,
            "max_images": max_images,
            "layer": layer,
            "replace": replace,
            "skip_bad": skip_bad,
            "note": note,
        }
        data = {name: value for name, value in fields.items() if value is not None}
        with zipped(Path(dataset)) as file:
            files = {"dataset": ("dataset.zip", file, "application/zip")}
            return self._server.ask(Job, "POST", "/v1/admin/jobs", data=data, files=files)

    def wait(self, job: Job | str, *, timeout: float | None = None) -> Learning:
        """The job's report, once its classes are served. Raises if it failed or was cancelled."""
        started = time.monotonic()
        while not (job := self.job(job)).finished:
            if timeout is not None and time.monotonic() - started >= timeout:
                cause = f"the job {job.id} is still {job.state} after {timeout:g} s"
                raise UnavailableError(cause, code="timeout")
            time.sleep(_POLL_SECONDS)
        if job.result is None:
            raise Error(job.error or f"the job was {job.state}", code=job.code or job.state.value)
        return job.result

    def job(self, job: Job | str) -> Job:
        """A job's present state."""
        return self._server.ask(Job, "GET", _job_path(job))

    def jobs(self) -> list[Job]:
        """Newest first."""
        return self._server.ask(JobList, "GET", "/v1/admin/jobs").jobs

    def cancel(self, job: Job | str) -> Job:
        return self._server.ask(Job, "DELETE", _job_path(job))

    def _id_of(self, name: str, release: int | None) -> int:
        for entry in self.classes(release=release):
            if name_key(entry.name) == name_key(name):
                return entry.id
        raise NotFoundError(f"the server has no class {name!r}", code="unknown_class")


def _job_path(job: Job | str) -> str:
    return f"/v1/admin/jobs/{quote(job if isinstance(job, str) else job.id, safe='')}"
