"""Taking a photo through the backbone and into the patch stage, with that stage on the host."""

from collections.abc import Sequence

from everseg_cascade.engine import Engine
from everseg_cascade.heads.conv import scaled_tokens
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.inference import Inference
from everseg_cascade.patch_stage import HostPass, PatchPass, PatchStage
from everseg_core.arrays import Bytes, Floats
from everseg_core.media.photo import Photo


class Runner:
    def __init__(self, engine: Engine, stage: PatchStage) -> None:
        self.engine, self.stage = engine, stage

    def run(self, inference: Inference, patches: int) -> PatchPass:
        """The backbone pass for routing. It reuses `inference.given` features, if there are any."""
        return self._cached_pass(inference, None if inference.given else patches)

    def run_at(self, inference: Inference, patches: int) -> PatchPass:
        """The pass for a class that was learned at another detail than the request's."""
        return self._cached_pass(inference, patches)

    def pixels(self, inference: Inference, patches: int) -> Bytes:
        """The photo as the backbone's input."""
        if patches not in inference.pixels:
            with inference.timed("decode"):
                inference.pixels[patches] = self._decode(inference.photo, patches)
        return inference.pixels[patches]

    def embed_tile(self, pixels: Bytes, heads: Sequence[PixelHead]) -> list[Floats]:
        """(patches, channels) for each head, from the exact graph: merging hides small objects."""
        tokens = scaled_tokens(self.engine.features_of(pixels, self.engine.runtime))
        return [head.embed(tokens) for head in heads]

    def warm_up(self) -> None:
        """Pay this release's costs of a first request before one comes."""

    def _cached_pass(self, inference: Inference, patches: int | None) -> PatchPass:
        """The cached pass, or a new one. Features from another release's pass are reused.

        `patches` is None for the `given` features.
        """
        known = inference.passes.get(patches)
        if known is None and patches is not None:
            inference.passes[patches] = self._compute(inference, patches)
        elif known is None or known.stage is not self.stage:
            features = known.features() if known else inference.given
            assert features is not None
            inference.passes[patches] = HostPass(self.stage, features)
        return inference.passes[patches]

    def _decode(self, photo: Photo, patches: int) -> Bytes:
        return self.engine.network.geometry.decode(photo, patches)

    def _compute(self, inference: Inference, patches: int) -> PatchPass:
        engine, pixels = self.engine, self.pixels(inference, patches)
        with inference.timed("backbone"):
            return HostPass(self.stage, engine.features_of(pixels, engine.serving(patches)))
