"""Reads products as docs/applications.md describes.

Usage: read_product.py REDIS_URL ID...
"""

import json
import random
import sys
import time
import zlib
from typing import Any

import redis

FILTER = "bloom:products"  # format = "fnv-crc32", item = "product:{id}"
FILTER_BITS = 1 << 22


def fnv1a(data: bytes) -> int:
    value = 0x811C9DC5
    for byte in data:
        value = ((value ^ byte) * 0x01000193) & 0xFFFFFFFF
    return value


def may_exist(client: Any, product_id: int) -> bool:
    """A filter that is missing, or shorter than its full size, rejects nothing."""
    item = f"product:{product_id}".encode()
    together = client.pipeline(transaction=True)
    together.strlen(FILTER)
    for position in (fnv1a(item), zlib.crc32(item)):
        together.getbit(FILTER, position % FILTER_BITS)
    length, *bits = together.execute()
    return length < FILTER_BITS // 8 or all(bits)


def read(client: Any, hot: dict[bytes, bytes], key: str) -> tuple[bytes | None, str]:
    """One of a split key's copies if it is there, and else the key itself."""
    copies = json.loads(hot.get(key.encode(), b"[]"))
    if copies and (value := client.get(random.choice(copies))) is not None:
        return value, "copy"
    return client.get(key), "source"


def describe(client: Any, hot: dict[bytes, bytes], product_id: int) -> str:
    if not may_exist(client, product_id):
        return "no such product"
    value, origin = read(client, hot, f"product:logical:{product_id}")
    envelope = json.loads(value) if value else None
    if envelope is None or envelope["expire_time"] <= time.time():
        client.sadd("cacheops:refresh:product_logical", product_id)
    if envelope is None:
        return "not cached: read the database"
    return f"{envelope['product']['name']} from the {origin}"


def main() -> None:
    client: Any = redis.Redis.from_url(sys.argv[1])
    hot = client.hgetall("cacheops:hot")  # a service would repeat this every second
    for product_id in map(int, sys.argv[2:]):
        print(f"{product_id}: {describe(client, hot, product_id)}")


if __name__ == "__main__":
    main()
