"""Prints 1 if the latest refund in refunds.log settles its order exactly, and otherwise 0."""

import json
from pathlib import Path

order_id, amount = Path("refunds.log").read_text().splitlines()[-1].split()
order = json.loads(Path("orders.json").read_text())[order_id]
print(int(order["refunded"] + int(amount) == order["total"]))
