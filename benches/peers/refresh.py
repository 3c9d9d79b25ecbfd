"""A batched refresh as a careful script would write it, though not race-free.

Usage: refresh.py REDIS_URL POSTGRES_URL
"""

import json
import random
import sys
import time
from typing import cast

import psycopg2
import redis

BATCH = 1000
QUERY = "SELECT id, row_to_json(products)::text FROM products WHERE id = ANY(%s)"


def main() -> None:
    cache = redis.Redis.from_url(sys.argv[1])
    rows = psycopg2.connect(sys.argv[2]).cursor()
    cursor = None
    while cursor != 0:
        page = cache.scan(cursor or 0, match="product:*", count=BATCH)
        cursor, keys = cast("tuple[int, list[bytes]]", page)
        values = cast("list[bytes | None]", cache.mget(keys)) if keys else []
        now = int(time.time() * 1000)
        due = [
            int(key.rpartition(b":")[2])
            for key, value in zip(keys, values, strict=True)
            if value and json.loads(value)["expiry"] <= now
        ]
        rows.execute(QUERY, (due,))
        writes = cache.pipeline(transaction=False)
        for product, row in rows.fetchall():
            expiry = now + random.randint(3_240_000, 3_960_000)
            writes.set(f"product:{product}", f'{{"data":{row},"expiry":{expiry}}}')
        writes.execute()


main()
