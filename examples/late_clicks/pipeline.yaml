# A row for each item shown, with what was known at that moment. train.py has the commands.
name: ranking
sql: spark
source:
  path: ${LOGS}/requests/{date}/*.jsonl
  explode: {column: items, position: slot}
  also:
    clicks:
      path: ${LOGS}/clicks/{date}/*.jsonl
      types: {request_id: string, item_id: int64, ts: timestamp}
    profiles:
      path: ${LOGS}/profiles/{date}/*.parquet
      types: {user_id: int64, ts: timestamp, tier: string, likes: string}
    catalog:
      path: ${LOGS}/catalog.parquet
      types: {item_id: int64, category: string, brand: string}
join:
  clicks:   {by: [request_id, item_id], order: ts, after: 6h}
  profiles: {by: user_id, order: ts, before: 30d}
  catalog:  {by: item_id}
features:
  request_id: string
  user_id:    int64
  ts:         timestamp
  device:     string
  page:       string
  country:    string
  slot:       int64
  item_id:    {type: int64, from: items.id, vocabulary: items}
  score:      {type: float32, from: items.score}
  price:      {type: float32, from: items.price}
  brand:      {type: string, from: catalog.brand, default: ""}
  tier:       {type: string, from: profiles.tier, default: ""}
  is_liked:   {type: bool, expr: profiles.likes = catalog.category, default: false}
  item_rate:  {type: float32, expr: (item_clicks + 1) / (item_views + 10)}
  clicked:    {type: bool, expr: clicks.ts IS NOT NULL, role: label}
history:  # Here and below, a click is known 6 hours after its item was shown, so none can leak.
  clicked_items: {of: item_id, by: user_id, order: ts, last: 20, days: 3, where: clicked}
aggregates:
  item_views:  {op: count, by: item_id, order: ts, window: 3d}
  item_clicks: {op: sum, of: clicked, by: item_id, order: ts, window: 3d}
  user_rate:   {op: mean, of: clicked, by: user_id, order: ts, window: 3d}
  user_idle:   {op: since_last, by: user_id, order: ts, window: 3d}
splits: {by: ts, until: {train: 2026-01-07, eval: null}}
output: ${LOGS}/dataset
