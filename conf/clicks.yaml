# The pipeline of docker-compose.yml and of the schedulers in jobs/. `shardmill demo` makes its logs.
name: clicks
source:
  path: ${CLICKS_LOGS}/{date}/*.jsonl.gz
  day: ts        # an event belongs to the day on which it happened,
  lateness: 2h   # even if it is filed under the next one
  types: {event: string}
sql: spark
where: event = 'impression'
features:
  event_id: string
  ts: timestamp
  user_id: int64
  item_id: string
  position: int64
  price: {type: float32, default: 0}
  device: {type: string, from: client.device, default: ""}
  tags: {type: string, shape: [null], separator: "|"}
  clicked: {type: bool, role: label}
splits: {by: user_id, shares: {train: 0.8, eval: 0.2}}
output:
  path: ${CLICKS_DATASET}
  compression: gzip
