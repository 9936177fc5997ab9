"""Other people's protocols, one module each."""

from fastapi import FastAPI

from everseg_service.auth import key_guard
from everseg_service.errors import failures
from everseg_service.protocols import hugging_face
from everseg_service.protocols.label_studio import routes as label_studio
from everseg_service.protocols.open_inference import routes as open_inference


def add_to(app: FastAPI) -> None:
    keyed = key_guard(app.state.replica.settings)
    for protocol in (hugging_face, open_inference):
        app.include_router(protocol.router, dependencies=keyed, responses=failures(401))
    for prefix in (label_studio.PREFIX, label_studio.REFINED_PREFIX):
        app.include_router(
            label_studio.router, prefix=prefix, dependencies=keyed, responses=failures(401)
        )
    app.include_router(open_inference.probes)
