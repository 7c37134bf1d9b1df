"""Decoding DICOM pixel data. This module is also the plug-in that lends pydicom imagecodecs."""

import io
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

from ...common.errors import FedlungError
from .dicom_headers import Header, Layout, read_dataset
from .failures import reading_as

PIXEL_DATA_TAGS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")  # in either byte order
CODECS = {
    uid.RLELossless: "dicomrle_decode",
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys((uid.JPEG2000, uid.JPEG2000Lossless), "jpeg2k_decode"),
    **dict.fromkeys((uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL), "jpeg2k_decode"),
}
PLUGIN = "fedlung"


def stored_frames(header: Header, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    """The frames with these numbers, as stored: (rows, columns), or (rows, columns, 3) in RGB."""
    syntax, layout = header.syntax, header.layout
    if syntax not in CODECS and syntax not in uid.UncompressedTransferSyntaxes:
        raise FedlungError(
            f"{header.path}: {syntax.name} cannot be decoded. Export it uncompressed."
        )
    with reading_as("DICOM", header.path), _pixel_data(header) as source:
        if layout.bits_allocated == 1 and not syntax.is_compressed:
            yield from _bit_frames(source, layout, wanted)
            return
        frames = get_decoder(syntax).iter_array(
            source,
            # Asked for all its frames, pydicom walks a compressed file once, not once for each.
            indices=None if list(wanted) == list(range(layout.number_of_frames)) else wanted,
            decoding_plugin=PLUGIN if syntax in CODECS else "",
            pixel_keyword="PixelData",
            pixel_vr="OW" if layout.bits_allocated > 8 else "OB",
            **layout._asdict(),
        )
        for _, (frame, _) in zip(wanted, frames, strict=True):
            yield frame


def _pixel_data(header: Header) -> BinaryIO:
    """The file, positioned at its first pixel, without parsing its header a second time."""
    if header.syntax.is_deflated:
        return io.BytesIO(read_dataset(header.path, pixels=True).PixelData)
    file = header.path.open("rb")
    file.seek(header.pixels_at)
    element = file.read(8)
    if element[:4] not in PIXEL_DATA_TAGS:
        file.close()
        raise ValueError("it holds no pixel data")
    if element[4:] in (b"OB\0\0", b"OW\0\0", b"UN\0\0"):  # the length follows an explicit VR
        file.seek(4, io.SEEK_CUR)
    return file


def _bit_frames(source: BinaryIO, layout: Layout, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    # pydicom 3.0 reads a byte too few of a frame that starts in the middle of one.
    start, count = source.tell(), layout.rows * layout.columns
    for number in wanted:
        byte, bit = divmod(number * count, 8)
        source.seek(start + byte)
        packed = np.frombuffer(source.read((bit + count + 7) // 8), np.uint8)
        bits = np.unpackbits(packed, bitorder="little")[bit : bit + count]
        yield bits.reshape(layout.rows, layout.columns)


def is_available(syntax: str) -> bool:
    return syntax in CODECS


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytearray:
    import imagecodecs

    decode = getattr(imagecodecs, CODECS[runner.transfer_syntax])
    if runner.transfer_syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        return decode(encoded, runner.pixel_dtype, out=bytearray)
    # Given half a picture, libjpeg paints the rest grey.
    if b"\xff\xd9" not in encoded[-16:]:
        raise ValueError("a compressed frame has no end marker")
    # pydicom knows from the header whether the colours need converting, and libjpeg would guess.
    colour = runner.samples_per_pixel == 3 and runner.transfer_syntax in uid.JPEGTransferSyntaxes
    pixels = decode(encoded, **({"colorspace": "RGB", "outcolorspace": "RGB"} if colour else {}))
    if pixels.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("a compressed frame's size is not the header's")
    if pixels.ndim == 3:
        runner.set_option("planar_configuration", 0)
    # Writable, because pydicom corrects the sign in place.
    return bytearray(np.ascontiguousarray(pixels, runner.pixel_dtype).data)


for _syntax in CODECS:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
