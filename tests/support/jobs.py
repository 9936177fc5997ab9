"""Training jobs, over HTTP."""

import io
import zipfile

from tests.support import eventually


def zipped(folder):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def submit(admin, dataset, **fields):
    answer = admin.post("/v1/admin/jobs", files={"dataset": ("d.zip", dataset)}, data=fields)
    assert answer.status_code == 202, answer.text
    return answer.json()["id"]


def reaches(admin, job_id, *states):
    """The job, once it is in one of `states`: by default, once it has ended."""

    def look():
        answer = admin.get(f"/v1/admin/jobs/{job_id}")
        job = answer.json() if answer.is_success else {"state": None}
        return job if job["state"] in (*states, "done", "failed", "cancelled") else None

    return eventually(look, 600)
