"""Segmenting, tagging and teaching through a server."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import Any, Self, Unpack
from urllib.parse import quote

from everseg._http import Connection
from everseg._images import ImageLike, as_photo, to_photo
from everseg._keywords import (
    InstanceKeywords,
    LearnKeywords,
    PromptKeywords,
    ReadingKeywords,
    SegmentKeywords,
    TagKeywords,
    keywords_of,
)
from everseg._locations import Paths, listed_paths
from everseg._streams import streaming
from everseg._suggesting import suggest_among
from everseg._uploads import opened, zipped
from everseg.tracking.video import Tracking
from everseg_core.answers import Instances, PromptedMasks, Segmentation, Tags
from everseg_core.base_model import validated
from everseg_core.errors import (
    Error,
    NotFoundError,
    ParameterError,
    UnauthorizedError,
    UnavailableError,
)
from everseg_core.media.info import PhotoInfo
from everseg_core.media.photo import Photo
from everseg_core.names import name_key
from everseg_core.options import (
    Arguments,
    InstanceOptions,
    PromptOptions,
    Reading,
    SegmentOptions,
    TagOptions,
)
from everseg_core.suggestions import AcquisitionScore, Suggestions
from everseg_registry.aliases import Alias, AliasList, alias_name
from everseg_registry.draft import ClassSettings
from everseg_registry.examples.model import Example, ExampleList, LabelledExample, Labels
from everseg_registry.jobs.job import Job, JobList
from everseg_registry.jobs.uploads import ANSWER_ROLES
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import Learning
from everseg_registry.listings import Change, ClassInfo, ClassList, ReleaseInfo, ReleaseList
from everseg_registry.release import stale_release

_POLL_SECONDS = 0.25


class Client:
    """A client for a running `everseg serve`. Threads may share one.

    `token` is the admin token, and `api_key` is for a server that requires keys. `timeout` is the
    longest wait for data, in seconds, within one request. Without it, inference and changes wait as
    long as the server works, and listings wait a minute. A 503 is retried up to `retries` times,
    unless that could apply a change twice. A change given `if_release` is refused unless that is
    still the newest release.
    """

    _concurrency = 4
    """Requests in flight, for a stream of images."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int = 4,
    ) -> None:
        self._server = Connection(url, token, api_key, timeout, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    @streaming
    @keywords_of(SegmentOptions)
    def segment(
        self,
        image: ImageLike,
        *,
        release: int | str | None = None,
        **keywords: Unpack[SegmentKeywords],
    ) -> Segmentation:
        """The masks of the classes in `image`."""
        options = SegmentOptions.among(keywords)
        photo, query = to_photo(image, options), _query(options, release)
        return self._server.ask(
            Segmentation, "POST", "/v1/segment", query=query, content=photo.file
        ).of(photo)

    @streaming
    @keywords_of(InstanceOptions)
    def instances(
        self,
        image: ImageLike,
        *,
        release: int | str | None = None,
        **keywords: Unpack[InstanceKeywords],
    ) -> Instances:
        """Each object in `image`, with counts."""
        options = InstanceOptions.among(keywords)
        photo, query = to_photo(image, options), _query(options, release)
        return self._server.ask(
            Instances, "POST", "/v1/instances", query=query, content=photo.file
        ).of(photo)

    def track(
        self,
        video: str | os.PathLike[str],
        *,
        lines: Iterable[Sequence[float]] = (),
        stride: int = 1,
        **options: Any,
    ) -> Tracking:
        """Track a video's objects, and record when they cross `lines`, each (x1, y1, x2, y2).

        `options` are those of `instances`.
        """
        return Tracking(video, lines, stride, partial(self.instances, **options), self._concurrency)

    @keywords_of(PromptOptions, Reading)
    def prompt(
        self,
        image: ImageLike,
        *,
        release: int | str | None = None,
        **keywords: Unpack[PromptKeywords],
    ) -> PromptedMasks:
        """Candidate masks for a box (x, y, width, height) or for points (x, y), best first."""
        options = PromptOptions.among(keywords)
        query = {
            "box": options.box and ",".join(map(str, options.box)),
            "point": [f"{x},{y}" for x, y in options.point],
            "not_point": [f"{x},{y}" for x, y in options.not_point],
            **_query(Reading.among(keywords), release),
        }
        content = to_photo(image).file
        return self._server.ask(PromptedMasks, "POST", "/v1/prompt", query=query, content=content)

    @streaming
    @keywords_of(TagOptions)
    def tags(
        self, image: ImageLike, *, release: int | str | None = None, **keywords: Unpack[TagKeywords]
    ) -> Tags:
        """The classes present in `image`; with `top_k` or `classes`, absent ones too."""
        options = TagOptions.among(keywords)
        query = _query(options, release)
        return self._server.ask(Tags, "POST", "/v1/tags", query=query, content=to_photo(image).file)

    @keywords_of(Reading)
    def suggest(
        self,
        name: str,
        paths: Paths,
        *,
        top: int = 20,
        detail: str | None = None,
        out: str | os.PathLike[str] | None = None,
        release: int | str | None = None,
        **keywords: Unpack[ReadingKeywords],
    ) -> Suggestions:
        """Pick the photos and video frames in `paths` that are most worth labelling for a class."""
        query, known = {"class": name, "detail": detail, "release": release}, set()
        reading = Reading.among(keywords)
        with suppress(UnauthorizedError):  # Only an admin can see its examples.
            examples = self.examples(name).examples
            known = {o.photo for o in examples if o.kind != "unlabelled" and not o.is_set_aside}

        def score(photo: Photo) -> AcquisitionScore:
            return self._server.ask(
                AcquisitionScore, "POST", "/v1/suggest", query=query, content=photo.file
            )

        return suggest_among(paths, score, known, top, self._concurrency, out, reading)

    def inspect(
        self, image: ImageLike, *, channels: Sequence[int | str] | int | str = ()
    ) -> PhotoInfo:
        """A file's size, pages, channels and pixel size."""
        query, content = _query(Reading.checked(channels=channels), None), as_photo(image).file
        return self._server.ask(PhotoInfo, "POST", "/v1/inspect", query=query, content=content)

    def examples(
        self,
        name: str,
        *,
        out: str | os.PathLike[str] | None = None,
        forget: bool = False,
        batch: int | None = None,
        restore: int | None = None,
    ) -> ExampleList:
        """List a class's stored examples, after applying `restore`, `out` and `forget`.

        `restore` puts a set-aside batch back in use, `out` exports to a folder, and `forget`
        deletes. `batch` limits the export and the deletion to one batch.
        """
        server, path, query = self._server, "/v1/admin/examples", {"class": name}
        if forget and restore is not None:
            raise ParameterError("give forget or restore, not both")
        if restore is not None:
            server.send(
                "POST", f"{path}/restore", query=query | {"batch": restore}, repeatable=False
            )
        listed = server.ask(ExampleList, "GET", path, query=query)

        def read(one: Example) -> tuple[bytes, Labels | None]:
            labelled = server.ask(
                LabelledExample, "GET", f"{path}/{one.photo}", query=query | {"batch": one.batch}
            )
            return server.send(
                "GET", f"{path}/{one.photo}/image", query=query
            ).content, labelled.labels

        if out is not None:
            from everseg_datasets.formats.examples import export

            export(listed, batch, read, Path(out))
        if not forget:
            return listed
        which = {"class": name, "batch": batch, "if_version": listed.version}
        return server.ask(ExampleList, "DELETE", path, query=which, repeatable=False)

    def classes(self, *, release: int | str | None = None) -> list[ClassInfo]:
        """The classes being served, or those of another release, with their cards."""
        return self._server.ask(ClassList, "GET", "/v1/classes", query={"release": release}).classes

    def releases(self, *, last: int | None = None) -> list[ReleaseInfo]:
        """List the releases, oldest first."""
        return self._server.ask(ReleaseList, "GET", "/v1/releases", query={"last": last}).releases

    def export(self, name: str, *, release: int | str | None = None) -> bytes:
        """A class's file, ready to `register` elsewhere. It needs the admin token or an API key."""
        path = f"/v1/classes/{self._id_of(name, release)}/file"
        return self._server.send("GET", path, query={"release": release}).content

    def register(
        self,
        file: str | os.PathLike[str] | bytes,
        *,
        layer: str | None = None,
        replace: bool = False,
        note: str = "",
        if_release: int | None = None,
    ) -> Change:
        """Publish a release with this class file added, or as its class's next version."""
        if not isinstance(file, bytes):
            with opened(Path(file)) as stream:
                file = stream.read()
        query = {"layer": layer, "replace": replace, "note": note, "if_release": if_release}
        # A retried replacement could undo someone else's, made in between.
        repeatable = not replace and if_release is None
        return self._server.ask(
            Change, "POST", "/v1/admin/classes", query=query, content=file, repeatable=repeatable
        )

    def set(
        self,
        name: str,
        *,
        min_confidence: float | EllipsisType | None = ...,
        min_instance_confidence: float | EllipsisType | None = ...,
        min_area: int | EllipsisType | None = ...,
        layer: str | None = None,
        rename: str | None = None,
        note: str = "",
        if_release: int | None = None,
    ) -> Change:
        """Publish a release with new settings for this class. None resets a minimum."""
        minimums = {
            "min_confidence": min_confidence,
            "min_instance_confidence": min_instance_confidence,
            "min_area": min_area,
        }
        fields = {"layer": layer, "name": rename} | {
            k: v for k, v in minimums.items() if v is not ...
        }
        body = validated(ClassSettings, fields).model_dump(exclude_unset=True)
        return self._change("PATCH", self._class_path(name, if_release), note, if_release, body)

    def remove(self, name: str, *, note: str = "", if_release: int | None = None) -> Change:
        """Publish a release without this class."""
        return self._change("DELETE", self._class_path(name, if_release), note, if_release)

    def rollback(
        self, release: int | str, *, note: str = "", if_release: int | None = None
    ) -> Change:
        """Publish an earlier release's contents again."""
        body = {"release": release, "note": note}
        return self._change("POST", "/v1/admin/rollback", "", if_release, body)

    def aliases(self) -> list[Alias]:
        return self._server.ask(AliasList, "GET", "/v1/aliases").aliases

    def alias(
        self,
        name: str,
        release: int | str,
        *,
        note: str = "",
        if_release: int | None = None,
        if_previous: int | None = None,
    ) -> Alias:
        """Point an alias at a release. With `if_previous`, it must still be at that release."""
        return self._server.ask(
            Alias,
            "PUT",
            f"/v1/admin/aliases/{alias_name(name)}",
            query={"note": note, "if_release": if_release},
            json={"release": release, "if_previous": if_previous},
            repeatable=False,
        )

    @keywords_of(LearnOptions)
    def submit(
        self,
        dataset: Paths = (),
        *,
        positives: str | os.PathLike[str] | None = None,
        negatives: str | os.PathLike[str] | None = None,
        good: str | os.PathLike[str] | None = None,
        **keywords: Unpack[LearnKeywords],
    ) -> Job:
        """Upload labelled folders or zips for the server to learn, with the options of `learn`."""
        data = LearnOptions.among(keywords).model_dump(mode="json", exclude_defaults=True)
        given = [("dataset", Path(path)) for path in listed_paths(dataset)]
        folders = zip(ANSWER_ROLES, (positives, negatives, good), strict=True)
        given += [(role, Path(path)) for role, path in folders if path]
        with ExitStack() as stack:
            files = [
                (role, (f"{role}.zip", stack.enter_context(zipped(path)), "application/zip"))
                for role, path in given
            ]
            return self._server.ask(
                Job, "POST", "/v1/admin/jobs", data=data, files=files, repeatable=False
            )

    def wait(self, job: Job | str, *, timeout: float | None = None) -> Learning:
        """Wait for a job and return its report. Raise if it failed or was cancelled."""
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
        """Fetch a job's current state."""
        return self._server.ask(Job, "GET", _job_path(job))

    def jobs(self) -> list[Job]:
        """List recent jobs, newest first."""
        return self._server.ask(JobList, "GET", "/v1/admin/jobs").jobs

    def cancel(self, job: Job | str) -> Job:
        return self._server.ask(Job, "DELETE", _job_path(job))

    def _change(
        self, method: str, path: str, note: str, if_release: int | None, body: object = None
    ) -> Change:
        query = {"note": note, "if_release": if_release}
        return self._server.ask(Change, method, path, query=query, json=body, repeatable=False)

    def _class_path(self, name: str, seen: int | None) -> str:
        """A class's admin URL. The id is from the newest release, which may not be served."""
        newest = self.releases(last=1)
        if newest and seen is not None and seen != newest[0].release:
            raise stale_release(seen, newest[0].release, newest[0].change)
        return f"/v1/admin/classes/{self._id_of(name, newest[0].release if newest else None)}"

    def _id_of(self, name: str, release: int | str | None) -> int:
        for entry in self.classes(release=release):
            if name_key(entry.name) == name_key(name):
                return entry.id
        raise NotFoundError(f"the server has no class {name!r}", code="unknown_class")


def _query(options: Arguments, release: int | str | None) -> dict[str, object]:
    """The query parameters for the options that differ from their defaults."""
    return options.model_dump(mode="json", exclude_defaults=True) | {"release": release}


def _job_path(job: Job | str) -> str:
    return f"/v1/admin/jobs/{quote(job if isinstance(job, str) else job.id, safe='')}"
