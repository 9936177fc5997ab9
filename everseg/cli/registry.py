"""The commands that create, read and change a registry."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from everseg._locations import locate
from everseg.cli.options import (
    DeviceOption,
    IfReleaseOption,
    JsonOption,
    LayerOption,
    NoteOption,
    RegistryOption,
    ReleaseOption,
    ReplaceOption,
)
from everseg.cli.output import print_json, print_table, say, warn
from everseg_cascade.classes.classfile import MAX_CLASS_FILE_BYTES
from everseg_cascade.networks.hardware import Device, Hardware
from everseg_core.base_model import validated
from everseg_core.errors import ParameterError
from everseg_registry import listings
from everseg_registry.draft import ClassSettings
from everseg_registry.registry import Addition, Published, Registry
from everseg_registry.verify import verify as verify_registry

_TIME = "%Y-%m-%d %H:%M:%S"

NameArgument = Annotated[str, Argument(help="The class's name.")]


RefinerOption = Annotated[
    str | None,
    Option(
        metavar="NAME|DIR|none", help="A SAM 2 model. The default is facebook/sam2.1-hiera-tiny."
    ),
]


def init(
    registry: RegistryOption = None,
    backbone: Annotated[
        str, Option(help="dinov2-small, dinov2-base, timm:NAME, or a folder with such a model.")
    ] = "dinov2-small",
    starter: Annotated[bool, Option("--starter", help="Add the 20 starter classes.")] = False,
    reference: Annotated[
        Path | None, Option(help="Unlabelled photos; needed for a backbone other than DINOv2.")
    ] = None,
    refiner: RefinerOption = None,
    exist_ok: Annotated[
        bool, Option("--exist-ok", help="Succeed, with no change, if the registry exists.")
    ] = False,
    device: DeviceOption = Device.AUTO,
    as_json: JsonOption = False,
) -> None:
    """Create a registry."""
    from everseg_training.creation import create_registry

    created = create_registry(
        locate(registry),
        backbone,
        starter=starter,
        reference=reference,
        refiner=refiner,
        hardware=Hardware(device),
        exist_ok=exist_ok,
    )
    release, location = created.release(), created.store.location
    if as_json:
        print_json({"registry": location, **listings.describe(release).model_dump()})
    else:
        say(f"{location} is at release {release.number}: {release.change}.")


def classes(
    registry: RegistryOption = None, release: ReleaseOption = None, as_json: JsonOption = False
) -> None:
    """List the classes of the newest release."""
    opened = _open(registry)
    listing = listings.list_classes(opened, opened.release(release))
    if as_json:
        print_json(listing)
        return
    say(f"Release {listing.release}")
    print_table(
        ["id", "name", "layer", "version", "images", "gives", "min confidence"],
        (
            (
                c.id,
                c.name,
                c.layer,
                c.version,
                c.card.images,
                "masks" if c.card.head_kind else "tags",
                None if c.min_confidence is None else f"{c.min_confidence:g}",
            )
            for c in listing.classes
        ),
    )
    for tagger in listing.taggers:
        say(f"{tagger.kind.upper()} tagger, version {tagger.version}: {', '.join(tagger.classes)}")


def releases(registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """List the releases. The last is the newest."""
    listing = listings.list_releases(_open(registry))
    if as_json:
        print_json(listing)
        return
    print_table(
        ["release", "time (UTC)", "classes", "change", "note"],
        ((r.release, f"{r.time:{_TIME}}", r.classes, r.change, r.note) for r in listing.releases),
    )


def register(
    files: Annotated[list[Path], Argument(help="Class files.")],
    registry: RegistryOption = None,
    layer: LayerOption = None,
    replace: ReplaceOption = False,
    note: NoteOption = "",
    if_release: IfReleaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish one release with these class files added."""
    additions = []
    for path in files:
        with path.open("rb") as file:
            additions.append(Addition(file.read(MAX_CLASS_FILE_BYTES + 1), layer, str(path)))
    _report(
        _open(registry).register(additions, replace=replace, note=note, if_release=if_release),
        as_json,
    )


def remove(
    name: NameArgument,
    registry: RegistryOption = None,
    note: NoteOption = "",
    if_release: IfReleaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a class, by publishing a release without it."""
    _report(_open(registry).remove(name, note, if_release), as_json)


def rollback(
    release: Annotated[str, Argument(help="The release, or alias, to serve again.")],
    registry: RegistryOption = None,
    note: NoteOption = "",
    if_release: IfReleaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish an earlier release's contents again."""
    _report(_open(registry).rollback(release, note, if_release), as_json)


def set_class(
    name: NameArgument,
    min_confidence: Annotated[
        str | None,
        Option(metavar="X", help="The class is present above this: 0 to 1, or `default`."),
    ] = None,
    min_instance_confidence: Annotated[
        str | None,
        Option(metavar="X", help="An instance is listed above this: 0 to 1, or `default`."),
    ] = None,
    min_area: Annotated[
        str | None,
        Option(metavar="N", help="Drop objects with fewer pixels: a number, or `default`."),
    ] = None,
    layer: LayerOption = None,
    rename: Annotated[
        str | None, Option(help="The new name. The id stays, and the old name is reserved.")
    ] = None,
    registry: RegistryOption = None,
    note: NoteOption = "",
    if_release: IfReleaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a class's settings, in a new release."""
    minimums = {
        "min_confidence": min_confidence,
        "min_instance_confidence": min_instance_confidence,
    }
    fields: dict[str, object] = {
        k: _parse_confidence(text) for k, text in minimums.items() if text is not None
    }
    if min_area is not None:
        fields["min_area"] = _area(min_area)
    if not fields and layer is None and rename is None:
        raise ParameterError(
            "give --min-confidence, --min-instance-confidence, --min-area, --layer or --rename"
        )
    settings = validated(ClassSettings, fields | {"layer": layer, "name": rename})
    _report(_open(registry).set(name, settings, note, if_release), as_json)


def alias(
    name: Annotated[str | None, Argument(help="The alias, such as production.")] = None,
    release: Annotated[str | None, Argument(help="The release, or alias, to point it at.")] = None,
    registry: RegistryOption = None,
    note: NoteOption = "",
    if_release: IfReleaseOption = None,
    if_previous: Annotated[
        int | None, Option(help="Exit 2 unless the alias is still at this release; 0 if it is new.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the aliases, show one, or point one at a release."""
    opened = _open(registry)
    if name is None:
        listing = listings.list_aliases(opened)
        rows = [
            (a.name, a.release, a.previous, f"{a.time:{_TIME}}", a.note) for a in listing.aliases
        ]
        if as_json:
            print_json(listing)
        else:
            print_table(["alias", "release", "previous", "moved (UTC)", "note"], rows)
        return
    if release is None:
        found = opened.aliases.get(name)
    else:
        found = opened.move_alias(name, release, note, if_release, if_previous)
    if as_json:
        print_json(found)
    else:
        say(f"{found.name} is at release {found.release}.")


def upgrade(
    registry: RegistryOption = None,
    refiner: RefinerOption = None,
    note: NoteOption = "",
    if_release: IfReleaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish this version's graphs and shared weights, unless the registry has them already.

    Classes and their files stay as they are. A refiner that you chose stays too, and a registry
    without one gets the default. Update every replica and worker first: earlier versions cannot
    read the new release.
    """
    from everseg_training.creation import upgrade_registry

    published = upgrade_registry(_open(registry), note, if_release, refiner)
    _report(published, as_json)
    if published.changed:
        warn(
            "New graphs may shift scores and masks a little, and new weights may shift "
            f"confidences. `everseg evaluate DATASET --against {published.release.parent}` shows "
            f"how far, and `everseg rollback {published.release.parent}` restores the old answers."
        )


def verify(registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """Check every release, blob and example. Exits 1 if any is damaged."""
    result = verify_registry(_open(registry))
    examples = f", and so are {result.examples} examples" if result.examples else ""
    if as_json:
        print_json(result)
    else:
        say(
            "\n".join(result.faults)
            or f"{result.releases} releases and {result.blobs} blobs are intact{examples}."
        )
    if not result.ok:
        raise Exit(1)


def _area(text: str) -> int | None:
    try:
        return None if text == "default" else int(text)
    except ValueError:
        raise ParameterError(
            f"--min-area must be a whole number or `default`, not {text!r}"
        ) from None


def _parse_confidence(text: str) -> float | None:
    try:
        return None if text == "default" else float(text)
    except ValueError:
        raise ParameterError(
            f"a confidence must be from 0 to 1, or `default`; not {text!r}"
        ) from None


def _open(registry: str | None) -> Registry:
    return Registry.open(locate(registry))


def _report(published: Published, as_json: bool) -> None:
    change = listings.describe_change(published)
    if as_json:
        print_json(change)
    elif change.changed:
        say(f"Published release {change.release}: {change.change}.")
    else:
        say(f"Nothing changed: release {change.release} has this already.")
