"""Downloads from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import snapshot_download

from everseg_core.errors import UnavailableError

FILES = ["config.json", "model.safetensors"]

# The starter classes and the ranker were fitted to these revisions, so never fetch newer ones.
_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
}


def download(repository: str) -> Path:
    """Download a repository's `FILES`, and return their folder."""
    revision = _REVISIONS.get(repository)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The hub client raises its HTTP library's own errors.
        raise UnavailableError(f"cannot download {repository}: {error}") from error
