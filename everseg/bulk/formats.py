"""What a run can write to its output folder."""

from enum import StrEnum


class Format(StrEnum):
    PNG = "png"
    OVERLAY = "overlay"
    JSONL = "jsonl"
    COCO = "coco"
    YOLO = "yolo"
    CSV = "csv"
    CUTOUT = "cutout"
    OBJECTS = "objects"
