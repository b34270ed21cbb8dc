# A day waits until the next day's clicks are in, since its labels depend on them.
name: impressions
source:
  path: ${LOGS}/impressions/{date}/*.jsonl
  types: {impression_id: string}
  also:
    clicks:
      path: ${LOGS}/clicks/{date}/*.jsonl
      days_after: 1
      types: {impression_id: string, ts: timestamp}
sql: spark
transform: label.py:with_clicks
features:
  ts: timestamp
  item_id: int64
  clicked: {type: bool, role: label}
output:
  path: ${LOGS}/dataset
