"""The browser console."""

from fastapi import FastAPI


def add_to(app: FastAPI) -> None:
    pass
