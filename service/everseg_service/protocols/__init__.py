"""Other people's protocols, one module each."""

from fastapi import FastAPI


def add_to(app: FastAPI) -> None:
    pass
