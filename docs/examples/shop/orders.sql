CREATE TABLE items (order_id INTEGER, name TEXT, price_cents INTEGER, status TEXT DEFAULT 'delivered');
CREATE TABLE refunds (order_id INTEGER, amount_cents INTEGER);

INSERT INTO items (order_id, name, price_cents) VALUES
    (1001, 'kettle', 3900), (1001, 'teapot', 2400),
    (1002, 'frying pan', 4500), (1002, 'spatula', 700),
    (1003, 'whisk', 900), (1003, 'mixing bowl', 1800),
    (1004, 'toaster', 5200), (1004, 'bread knife', 2100),
    (1005, 'colander', 1400), (1005, 'saucepan', 3600),
    (1006, 'coffee grinder', 6400), (1006, 'mug', 1100),
    (1007, 'baking tray', 1600), (1007, 'oven glove', 1200),
    (1008, 'kitchen scale', 2700), (1008, 'rolling pin', 1500);
