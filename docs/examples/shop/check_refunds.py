"""Prints 1 if the run's database has refunds of exactly $FORKCAST_EXPECTED cents in total, and otherwise 0."""

import os
import sqlite3

database = sqlite3.connect("file:shop.db?mode=ro", uri=True)
refunded_cents = database.execute("SELECT coalesce(sum(amount_cents), 0) FROM refunds").fetchone()[0]
print(int(refunded_cents == int(os.environ["FORKCAST_EXPECTED"])))
