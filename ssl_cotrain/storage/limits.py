"""Input past these limits is rejected before it takes time or memory."""

from ssl_cotrain.errors import UserError

IMAGE_PIXELS = 250_000_000
IMAGE_BANDS = 256
IMAGE_BYTES = 2 * 2**30  # Decoded, for a TIFF.
NPZ_BYTES = 256 * 2**30
NPZ_EXPANSION = 500  # Unpacked over packed size, for files that unpack to more than 1 GiB.
WORKBOOK_BYTES = 2**30  # Unpacked.
CLASSES = 50_000
TABLE_BYTES = 512 * 2**20
GRID_RUNS = 10_000


def check_limit(quantity: str, value: float, limit: float) -> None:
    """Raises a `UserError` if `value` exceeds `limit`.

    Args:
        quantity: The subject of the message, such as "The number of classes".
        value: The input's value.
        limit: The largest accepted value.
    """
    if value > limit:
        raise UserError(f"{quantity} is {value:,.0f}, above the limit of {limit:,.0f}.")
