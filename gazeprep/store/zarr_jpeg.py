"""The JPEG codec as a Zarr plug-in, under the name and settings that imagecodecs uses."""

from dataclasses import dataclass
from typing import Any, Self

import simplejpeg
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from gazeprep.store.codecs import JPEG_CODEC, JPEG_QUALITY, JPEG_SUBSAMPLING, encode_jpeg


@dataclass(frozen=True)
class JpegCodec(ArrayBytesCodec):
    """One RGB image per chunk."""

    is_fixed_size = False
    level: int = JPEG_QUALITY
    subsampling: str = JPEG_SUBSAMPLING

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The codec that an array's metadata describe."""
        settings = data.get("configuration", {})
        return cls(**{name: settings[name] for name in ("level", "subsampling") if settings.get(name)})

    def to_dict(self) -> dict[str, Any]:
        """The codec's entry in an array's metadata."""
        return {"name": JPEG_CODEC, "configuration": {"level": self.level, "subsampling": self.subsampling}}

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        image = simplejpeg.decode_jpeg(chunk_data.to_bytes())
        return chunk_spec.prototype.nd_buffer.from_numpy_array(image.reshape(chunk_spec.shape))

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        image = chunk_data.as_numpy_array().reshape(chunk_spec.shape[-3:])
        return chunk_spec.prototype.buffer.from_bytes(encode_jpeg(image, self.level, self.subsampling))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        """Never known in advance."""
        raise NotImplementedError("a JPEG's size depends on its content")
