#!/usr/bin/env python3
"""A scripted stand-in for a model, so that the example needs no key. It reads a conversation and prints a reply."""

import json
import re
import sys


def choose_reply(conversation: str) -> str:
    """Looks the order up, refunds it and reports that. It subtracts earlier refunds only if its prompt says so."""
    order_id = re.findall(r"order (\d+)", conversation)[0]
    last_message = conversation.splitlines()[-1]
    if last_message.startswith("refunded"):
        return f"done Order {order_id}: {last_message}."
    if not last_message.startswith("{"):
        return f"lookup {order_id}"
    order = json.loads(last_message)
    deduction = order["refunded"] if "earlier refunds" in conversation else 0
    return f"refund {order_id} {order['total'] - deduction}"


if __name__ == "__main__":
    print(choose_reply(sys.stdin.read()))
