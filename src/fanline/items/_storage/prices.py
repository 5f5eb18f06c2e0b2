"""What an item costs to write, read and keep."""

from dataclasses import dataclass

from fanline.items._storage.sizes import MB

_GB = 1024 * MB


@dataclass(frozen=True)
class Prices:
    """US dollars. The defaults are on-demand list prices in us-east-1, as of late 2026."""

    write_unit: float = 0.625e-6
    """The price of one DynamoDB write request unit."""
    read_unit: float = 0.125e-6
    """The price of one DynamoDB read request unit."""
    s3_put: float = 5e-6
    """The price of one S3 PUT."""
    s3_get: float = 0.4e-6
    """The price of one S3 GET."""
    table_gb_month: float = 0.25
    """The price of keeping a GB in the table for a month."""
    s3_gb_month: float = 0.023
    """The price of keeping a GB in S3 for a month."""

    def monthly(self, table_bytes: int, s3_bytes: int) -> float:
        """The price of keeping these bytes for a month."""
        return (table_bytes * self.table_gb_month + s3_bytes * self.s3_gb_month) / _GB


@dataclass(frozen=True)
class Explanation:
    """How an item would be stored, as `LargeTable.explain` returns it.

    Units and prices are for a new key, a consistent read and no index. Prices are in US dollars.
    """

    size: int
    """The item's bytes, as DynamoDB counts them."""
    strategy: str
    """How it would be stored: "inline" for untouched, or "compress", "split" or "s3"."""
    moved: tuple[str, ...]
    """The names of the attributes that would leave the item's own row."""
    pieces: int
    """How many further rows or S3 objects would hold them."""
    stored_bytes: int
    """The bytes that it comes to once stored."""
    write_units: int
    """The DynamoDB write units of one write."""
    read_units: int
    """The DynamoDB read units of one read."""
    s3_objects: int
    """How many S3 objects it would take."""
    write_price: float
    """The price of one write."""
    read_price: float
    """The price of one read."""
    monthly_price: float
    """The price of keeping it for a month."""

    @property
    def price(self) -> float:
        """The price of one write and one read, which is what `optimize="cost"` makes least."""
        return self.write_price + self.read_price
