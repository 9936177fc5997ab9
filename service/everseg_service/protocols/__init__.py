"""Other people's protocols, one module each."""

from fastapi import Depends, FastAPI

from everseg_service.auth import KEY_SCHEME, require_key
from everseg_service.errors import failures
from everseg_service.protocols import hugging_face
from everseg_service.protocols.label_studio import routes as label_studio
from everseg_service.protocols.open_inference import routes as open_inference


def add_to(app: FastAPI) -> None:
    has_keys = app.state.replica.settings.api_keys
    keyed = [Depends(KEY_SCHEME), Depends(require_key)] if has_keys else []
    for protocol in (hugging_face, open_inference, label_studio):
        app.include_router(protocol.router, dependencies=keyed, responses=failures(401))
    app.include_router(open_inference.probes)
