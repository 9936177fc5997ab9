"""Recognising unsupported export formats, so that the error can say what to send instead."""

import re
from collections.abc import Iterable
from pathlib import Path

from everseg_core.errors import UnreadableError
from everseg_datasets.accounting import head
from everseg_datasets.source import Source

FULL_JSON = "use Label Studio's full JSON export, with the images in its folder"
_COCO = "export it as COCO"
_LABEL_IMAGE = "export each photo's ROIs as a label image, to masks/ under the photo's name"

_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")
# Each row: suffixes, patterns that the file's start must all match, the format's name, and advice.
_SIGNATURES = [
    (".json", ['"(annotation_id|annotator)"'], "Label Studio's JSON-MIN export", FULL_JSON),
    (".json", ['"original_width"'], "a partial export of Label Studio", FULL_JSON),
    (".csv .tsv", ["annotation_id|original_width"], "Label Studio's CSV export", FULL_JSON),
    (".json .csv", ["shape_attributes|_via_"], "a VGG Image Annotator (VIA) export", _COCO),
    (".json", ['"(classTitle|geometryType)"'], "a Supervisely project", _COCO),
    (".json", ['"items"', '"categories"'], "a Datumaro export", _COCO),
    (".json .ndjson", ['"(data_row|Labeled Data)"'], "a Labelbox export", "convert it to COCO"),
    (".json", ['"schema_ref"', "darwin"], "a V7 Darwin export", _COCO),
    (".json", ['"instances"', '"className"'], "a SuperAnnotate export", _COCO),
    (".json", ['"asset"', '"regions"'], "a VoTT export", "export it as Pascal VOC"),
    (".json", ['"coordinates"', '"annotations?"'], "a Create ML export", _COCO),
    (".json .geojson", ['"Feature(Collection)?"'], "GeoJSON", "rasterise it to PNG masks"),
    (".json", ['"imgHeight"', '"objects"'], "Cityscapes' polygons", "add the *_labelIds.png masks"),
    (".json", ['"image_id"', '"score"'], "a list of COCO results", "give a full COCO file"),
    (".jsonl .manifest", ['"source-ref"'], "a SageMaker manifest", "convert it to COCO"),
    (".jsonl", ['"file_name"'], "Hugging Face's metadata.jsonl", "save it as a CSV of tags"),
    (".tfrecord .record", [], "a TFRecord file", _COCO),
    (".parquet .arrow", [], "an Arrow or Parquet table", "save its images and masks as files"),
    (".xlsx .xls .ods", [], "a workbook", "save it as CSV, in UTF-8"),
    (".roi", [], "an ImageJ ROI", _LABEL_IMAGE),
    (".zip", [r"\.roi"], "a set of ImageJ ROIs", _LABEL_IMAGE),
    (".npy .npz .mat .h5 .nii .nrrd", [], "an array", "save each mask as a PNG"),
]


def refuse_foreign(source: Source, files: Iterable[Path]) -> None:
    for file in files:
        what = None
        if _BRUSH.fullmatch(file.name):
            what = f"Label Studio's export of brushes, which does not name the images; {FULL_JSON}"
        elif signs := [sign for sign in _SIGNATURES if file.suffix.lower() in sign[0].split()]:
            text = head(file)
            for _, patterns, name, advice in signs:
                if what is None and all(re.search(pattern, text) for pattern in patterns):
                    what = f"{name}, which is not read; {advice}"
        if what:
            raise UnreadableError(f"{source.report.show(file)}: this is {what}")
