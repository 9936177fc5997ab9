"""The made-up scenes of `shapes`, with image-level labels alone."""

import numpy as np

from tests.support.shapes import CLASSES, scene

TRAIN, TEST = range(9), range(9, 12)


def tags_of(index):
    return {CLASSES[label - 1] for label in np.unique(scene(index)[1]) if label}


def write_tagged(root):
    root.mkdir(parents=True, exist_ok=True)
    rows = [f"file,split,{','.join(CLASSES)}"]
    for index in [*TRAIN, *TEST]:
        scene(index)[0].save(root / f"{index}.jpg", quality=92)
        marks = ",".join(str(int(name in tags_of(index))) for name in CLASSES)
        rows.append(f"{index}.jpg,{'train' if index in TRAIN else 'test'},{marks}")
    (root / "tags.csv").write_text("\n".join(rows))
    return root


def peak_label(heatmap, index):
    """The class under the hottest cells of a heat map of scene `index`; None for the background."""
    heat, labels = np.array(heatmap), scene(index)[1]
    centres = (np.argwhere(heat == heat.max()) + 0.5) / heat.shape * labels.shape
    return [None, *CLASSES][np.bincount(labels[tuple(centres.astype(int).T)]).argmax()]
