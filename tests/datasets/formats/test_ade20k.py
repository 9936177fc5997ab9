from tests.datasets.building import PHOTO, load, stripes

TABLE = """Idx\tRatio\tTrain\tVal\tName
1\t0.1576\t11664\t1172\twall
2\t0.0005\t139\t15\tscreen door, screen
3\t0.0004\t100\t10\twall, side wall
"""


def test_zero_is_void_and_names_are_first_free_synonyms(tmp_path):
    files = {"objectInfo150.txt": TABLE, "images/testing/c.jpg": PHOTO}
    for split, mask in {"training": stripes(1, 2, 3), "validation": stripes(2)}.items():
        files |= {f"images/{split}/a.jpg": PHOTO, f"annotations/{split}/a.png": mask}
    dataset = load(tmp_path, {f"ADEChallengeData2016/{name}": v for name, v in files.items()})
    assert (dataset.format, dataset.split) == ("ade20k", "training")
    assert dataset.pixels == {"wall": 120, "screen door": 120, "side wall": 120}
    assert dataset.samples[0].read_masks().void.sum() == 1200 - 360
    assert load(tmp_path, split="val").pixels == {"screen door": 120}
