"""A shop's tools as an MCP server on stdio. Its state is the SQLite database shop.db in the working directory."""

import inspect
import json
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

JsonObject = dict[str, Any]

DATABASE_PATH = Path("shop.db")
SCHEMA_TYPES = {int: "integer", str: "string"}
METHOD_NOT_FOUND = -32601


class ToolError(Exception):
    """A call that the shop refuses. The model reads the message."""


class Shop:
    """Each method in `tools` is a tool, which its docstring describes to the model."""

    def __init__(self) -> None:
        DATABASE_PATH.unlink(missing_ok=True)
        self.database = sqlite3.connect(DATABASE_PATH, isolation_level=None)
        self.database.row_factory = sqlite3.Row
        self.database.executescript(Path(__file__).with_name("orders.sql").read_text())
        self.tools: dict[str, Callable[..., JsonObject]] = {
            "get_order": self.get_order,
            "open_return": self.open_return,
            "refund": self.refund_order,
        }

    def get_order(self, order_id: int) -> JsonObject:
        """Returns an order's items, its total and the amount refunded so far, in cents."""
        query = "SELECT name, price_cents, status FROM items WHERE order_id = ? ORDER BY name"
        items = [dict(row) for row in self.database.execute(query, [order_id])]
        if not items:
            raise ToolError(f"There is no order {order_id}.")
        query = "SELECT coalesce(sum(amount_cents), 0) FROM refunds WHERE order_id = ?"
        refunded_cents = self.database.execute(query, [order_id]).fetchone()[0]
        total_cents = sum(item["price_cents"] for item in items)
        return {"order_id": order_id, "items": items, "total_cents": total_cents, "refunded_cents": refunded_cents}

    def open_return(self, order_id: int, item: str) -> JsonObject:
        """Marks one delivered item of an order as returned."""
        query = "UPDATE items SET status = 'returned' WHERE order_id = ? AND name = ? AND status = 'delivered'"
        if self.database.execute(query, [order_id, item]).rowcount == 0:
            raise ToolError(f"Order {order_id} has no delivered item named {item!r}.")
        return {"order_id": order_id, "item": item, "status": "returned"}

    def refund_order(self, order_id: int, amount_cents: int) -> JsonObject:
        """Pays an amount back to the customer. The order must have a returned item."""
        order = self.get_order(order_id)
        if all(item["status"] != "returned" for item in order["items"]):
            raise ToolError(f"Order {order_id} has no returned item.")
        remaining_cents = order["total_cents"] - order["refunded_cents"]
        if not 0 < amount_cents <= remaining_cents:
            raise ToolError(f"amount_cents must be from 1 to {remaining_cents}.")
        self.database.execute("INSERT INTO refunds VALUES (?, ?)", [order_id, amount_cents])
        return {"order_id": order_id, "refunded_cents": order["refunded_cents"] + amount_cents}


def get_parameter_types(tool: Callable[..., JsonObject]) -> dict[str, type]:
    return {name: parameter.annotation for name, parameter in inspect.signature(tool).parameters.items()}


def describe_tool(name: str, tool: Callable[..., JsonObject]) -> JsonObject:
    properties = {key: {"type": SCHEMA_TYPES[kind]} for key, kind in get_parameter_types(tool).items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": tool.__doc__, "inputSchema": schema}


def call_tool(shop: Shop, name: str, arguments: JsonObject) -> JsonObject:
    """Reports a model's mistake as a tool error. An uncaught exception would end the server and pause the job."""
    try:
        if name not in shop.tools:
            raise ToolError(f"There is no tool {name!r}.")
        tool = shop.tools[name]
        if {key: type(value) for key, value in arguments.items()} != get_parameter_types(tool):
            raise ToolError(f"The arguments must match {json.dumps(describe_tool(name, tool)['inputSchema'])}.")
        return {"content": [{"type": "text", "text": json.dumps(tool(**arguments))}]}
    except (ToolError, OverflowError) as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def answer_request(shop: Shop, method: str, params: JsonObject) -> JsonObject:
    match method:
        case "initialize":
            server = {"name": "shop", "version": "1.0"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
        case "tools/list":
            return {"result": {"tools": [describe_tool(name, tool) for name, tool in shop.tools.items()]}}
        case "tools/call":
            return {"result": call_tool(shop, params["name"], params.get("arguments", {}))}
        case "ping":
            return {"result": {}}
        case _:
            return {"error": {"code": METHOD_NOT_FOUND, "message": f"Unknown method {method!r}."}}


def serve_requests() -> None:
    shop = Shop()
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            response = answer_request(shop, request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)


if __name__ == "__main__":
    serve_requests()
